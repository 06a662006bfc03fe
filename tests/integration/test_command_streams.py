"""What the SDKs hide or cannot ask for: events, tags, signals, keepalives and slow listeners."""

import base64
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from e2b import Sandbox

from tests.harness import eventually
from tests.integration.either import CommandExitException
from tests.integration.raw import STREAM, frame, messages, output, route, shell

AWAIT_GO = "until [ -e go ]; do sleep 0.02; done"
COUNT = 4_000_000  # 30 MB of lines: more than the log and every socket's buffer hold together


@pytest.fixture(scope="module")
def counted():
    return b"".join(b"%d\n" % n for n in range(1, COUNT + 1))


@pytest.fixture
def create_sized(server):
    """The SDK has no way to ask for a size."""
    made = []

    def create(**size):
        reply = server.api.post("/sandboxes", json={"templateID": "base", **size})
        made.append(Sandbox.connect(reply.raise_for_status().json()["sandboxID"]))
        return made[-1]

    yield create
    for sandbox in made:
        sandbox.kill()


def pid_of(events):
    return next(events)["event"]["start"]["pid"]


def test_a_stream_is_start_data_end_and_the_end_frame(envd):
    start, data, end, last = envd.collect("Start", shell("echo hi"))
    assert start["event"]["start"]["pid"] > 1
    assert data == {"event": {"data": {"stdout": "aGkK"}}}
    assert end == {"event": {"end": {"exited": True, "status": "exit status 0"}}}
    assert last == {}


def test_output_is_exact_bytes_in_chunks_of_at_most_32_kib(envd):
    events = envd.collect("Start", shell(r"printf '\377\376'; head -c 200000 /dev/zero"))
    assert output(events) == b"\xff\xfe" + bytes(200000)
    assert max(len(output([event])) for event in events) <= 32 << 10


def test_arguments_reach_a_program_found_on_path_untouched(envd):
    request = {"process": {"cmd": "printf", "args": ["[%s]", "$HOME", "", "a b", "*"]}, "new": 1}
    assert output(envd.collect("Start", request)) == b"[$HOME][][a b][*]"


def test_stdin_is_open_unless_the_request_says_otherwise(envd):
    with envd.stream("Start", shell("head -c 2")) as events:
        process = {"pid": pid_of(events)}
        assert envd.call("SendInput", process=process, input={"stdin": "aGk="}).json() == {}
        assert output(events) == b"hi"


def test_sigterm_ends_the_whole_group(sandbox, envd):
    def sleepers():
        return sandbox.commands.run("pgrep -cx sleep || true").stdout

    with envd.stream("Start", shell("sleep 300 & sleep 300 & wait")) as events:
        pid = pid_of(events)
        eventually(lambda: sleepers() == "2\n")
        envd.call("SendSignal", process={"pid": pid}, signal="SIGNAL_SIGTERM").raise_for_status()
        status = "signal: terminated"
        assert next(events)["event"]["end"] == {"exitCode": -1, "status": status, "error": status}
    eventually(lambda: sleepers() == "0\n")


def test_a_command_can_handle_sigterm(envd):
    command = "trap 'echo bye; exit 5' TERM; echo ready; while :; do sleep 0.05; done"
    with envd.stream("Start", shell(command)) as events:
        pid = pid_of(events)
        assert output([next(events)]) == b"ready\n"
        envd.call("SendSignal", process={"pid": pid}, signal="SIGNAL_SIGTERM")
        rest = list(events)
    assert output(rest) == b"bye\n"
    assert rest[-2]["event"]["end"]["exitCode"] == 5


def test_a_tag_selects_a_command(envd):
    with envd.stream("Start", shell("cat", tag="echo")) as events:
        pid = pid_of(events)
    (listed,) = envd.call("List").json()["processes"]
    assert (listed["pid"], listed["tag"]) == (pid, "echo")
    tagged = {"tag": "echo"}
    with envd.stream("Connect", {"process": tagged}) as events:
        assert pid_of(events) == pid
        envd.call("SendInput", process=tagged, input={"stdin": "aGk="})
        envd.call("CloseStdin", process=tagged)
        assert output(events) == b"hi"
    for tag in ("echo", "other", ""):
        assert envd.call("CloseStdin", process={"tag": tag}).json()["code"] == "not_found"


def test_a_reused_tag_prefers_the_command_that_still_runs(envd):
    with envd.stream("Start", shell("sleep 300", tag="job")) as events:
        pid = pid_of(events)
    envd.collect("Start", shell("true", tag="job"))
    with envd.stream("Connect", {"process": {"tag": "job"}}) as events:
        assert pid_of(events) == pid


def test_a_quiet_stream_gets_keepalives_after_its_start(envd):
    with envd.stream("Start", shell("sleep 300"), {"Keepalive-Ping-Interval": "1"}) as events:
        assert pid_of(events)
        assert next(events) == {"event": {"keepalive": {}}}


def test_a_deadline_ends_the_stream_with_an_error_and_no_end_event(envd):
    start, last = envd.collect("Start", shell("sleep 300"), {"Connect-Timeout-Ms": "200"})
    assert "start" in start["event"]
    assert last["error"]["code"] == "deadline_exceeded"
    assert envd.call("List").json() == {}


def test_streamed_input_is_consumed_as_it_arrives(sandbox, envd):
    pid = sandbox.commands.run("cat >heard", background=True, stdin=True).pid

    def body():
        yield frame({"start": {"process": {"pid": pid}}}) + frame({"keepalive": {}})
        yield frame({"data": {"input": {"stdin": "aGk="}}})
        eventually(lambda: envd.get("heard").text == "hi")

    reply = envd.http.post(route("StreamInput"), content=body(), headers=STREAM)
    assert list(messages([reply.content])) == [{}, {}]


def test_blocked_input_holds_up_nothing_else(sandbox, envd):
    handle = sandbox.commands.run(
        f"head -c 1 >began; {AWAIT_GO}; wc -c", background=True, stdin=True
    )
    data = {"stdin": base64.b64encode(b"x" * (1 << 20)).decode()}
    with ThreadPoolExecutor() as pool:
        sending = pool.submit(envd.call, "SendInput", process={"pid": handle.pid}, input=data)
        eventually(lambda: envd.get("began").text == "x")
        assert not sending.done()
        sandbox.commands.run("touch go")
        assert sending.result().status_code == 200
    handle.close_stdin()
    assert int(handle.wait().stdout) == (1 << 20) - 1


def test_a_stalled_listener_holds_up_no_other_and_is_told_that_it_fell_behind(envd, counted):
    with envd.stream("Start", shell(f"exec seq {COUNT}")) as stalled:
        pid = pid_of(stalled)

        def is_held_up():  # until its buffers are full, the stalled listener is the faster one
            before = envd.get(f"/proc/{pid}/status").text  # which counts its context switches
            time.sleep(0.5)
            return "sleeping" in before and envd.get(f"/proc/{pid}/status").text == before

        eventually(is_held_up, 60)
        with envd.stream("Connect", {"process": {"pid": pid}}) as reading:
            rest = output(reading)
        assert counted.endswith(rest)
        assert len(rest) > len(counted) // 2
        late = list(stalled)
    assert late[-1]["error"]["code"] == "out_of_range"
    assert counted.startswith(output(late))
    assert not any("end" in event.get("event", {}) for event in late)


def test_a_command_waits_for_its_only_listener(sandbox, envd, counted):
    with envd.stream("Start", shell(f"exec seq {COUNT}")) as events:
        pid, samples = pid_of(events), []

        def stopped_writing():
            samples.append(sandbox.commands.run(f"grep wchar /proc/{pid}/io").stdout)
            return samples[-5:] == samples[-1:] * 5

        eventually(stopped_writing)
        assert output(events) == counted


def test_with_no_listener_a_command_runs_on_and_its_newest_output_is_kept(envd, counted):
    with envd.stream("Start", shell(f"{AWAIT_GO}; seq {COUNT}")) as events:
        pid = pid_of(events)
    envd.put("go", b"")
    eventually(lambda: not envd.call("List").json())
    kept = output(envd.collect("Connect", {"process": {"pid": pid}}))
    assert 3 << 20 < len(kept) < 5 << 20
    assert counted.endswith(kept)


def test_a_stream_says_so_when_its_sandbox_is_killed(server, sandbox):
    with (
        server.envd(sandbox.sandbox_id) as http,
        http.stream(
            "POST", route("Start"), content=frame(shell("sleep 300")), headers=STREAM
        ) as reply,
    ):
        events = messages(reply.iter_bytes())
        next(events)
        sandbox.kill()
        error = list(events)[-1]["error"]
    assert error["code"] == "unavailable"
    assert "was not found" in error["message"]


def test_envs_gives_the_sandboxs_variables(server, create):
    with server.envd(create(envs={"A": "1"}).sandbox_id) as http:
        assert http.get("/envs").json()["A"] == "1"


def test_a_process_that_outgrows_memory_dies_with_the_reason(create_sized):
    sandbox = create_sized(memoryMB=128)
    with pytest.raises(CommandExitException) as caught:
        sandbox.commands.run("python -c 'b\"x\" * (512 << 20)'")
    assert "out of memory" in caught.value.error
    assert sandbox.commands.run("echo alive").stdout == "alive\n"


def test_make_runs_one_job_in_a_sandbox_with_one_cpu(create_sized):
    sandbox = create_sized(cpuCount=1)
    # Of two jobs at once, one would find the folder there already.
    makefile = "all: a b c\n\t@echo $(MAKEFLAGS)\na b c:\n\t@mkdir busy; sleep 0.05; rmdir busy\n"
    sandbox.files.write("Makefile", makefile)
    result = sandbox.commands.run("make -j$(nproc)")
    assert (result.stdout.split(), result.stderr) == (["-j1"], "")


def test_a_long_jobs_result_outlasts_the_many_commands_that_ran_beside_it(sandbox):
    job = sandbox.commands.run("read go; exit 7", background=True, stdin=True, timeout=0)
    job.disconnect()
    for _ in range(1030):
        sandbox.commands.run("", shell=["/bin/true"])
    sandbox.commands.send_stdin(job.pid, "go\n")
    eventually(lambda: not sandbox.commands.list())
    with pytest.raises(CommandExitException, match="code 7"):
        sandbox.commands.connect(job.pid).wait()
