"""Through resets, stalls and 503s, results are right and nothing happens twice."""

import hashlib
import io
import logging
import random
import signal
import socket
import time
import uuid

import pytest

import sandlot
from sandlot import RetryPolicy, Sandbox
from tests.faults.conftest import QUICK
from tests.faults.proxy import Fault, answer
from tests.harness import eventually

MIB = 1 << 20
# In each, the server has done the work by the time that the client hears of a failure.
LOST_REPLIES = [Fault("reset"), Fault(answer(503)), Fault("reset", at=20), Fault(answer(502))]


def numbers(count):
    return "".join(f"{n}\n" for n in range(1, count + 1))


def lose_replies(proxy, call):
    proxy.faults.extend(LOST_REPLIES)
    result = call()
    assert not proxy.faults
    return result


def test_a_retried_create_makes_one_sandbox_and_a_retried_kill_says_true(proxy, create_ours):
    mark = {"test": uuid.uuid4().hex}
    box = lose_replies(proxy, lambda: create_ours(api_url=proxy.url, retries=QUICK, metadata=mark))
    listed = Sandbox.list(sandlot.SandboxQuery(metadata=mark))
    assert [info.sandbox_id for info in listed] == [box.sandbox_id]
    assert lose_replies(proxy, box.kill) is True
    assert box.kill() is False


def test_a_retried_command_runs_once(proxy, box):
    proxy.faults.append(Fault("stall"))
    assert lose_replies(proxy, lambda: box.sh("echo ran >> log; cat log")) == "ran\n"
    assert box.files.read("log") == "ran\n"


def test_retried_input_and_signals_arrive_once(proxy, box):
    script = "trap 'echo USR1' USR1; echo ready > ready; until read -r a b; do :; done; echo $a $b"
    handle = box.commands.run(script, background=True, stdin=True)
    eventually(lambda: box.files.exists("ready"))
    assert lose_replies(proxy, lambda: handle.send_signal(signal.SIGUSR1))
    lose_replies(proxy, lambda: handle.send_stdin("one "))
    lose_replies(proxy, lambda: handle.send_stdin("two\n"))  # which ends the command
    assert handle.wait().stdout == "USR1\none two\n"


def test_retried_file_calls_give_the_first_tries_result(proxy, box):
    assert lose_replies(proxy, lambda: box.files.make_dir("a")) is True
    assert lose_replies(proxy, lambda: box.files.rename("a", "b")).path == "/home/user/b"
    files = [{"path": f"b/{n}", "data": str(n)} for n in range(3)]
    assert len(lose_replies(proxy, lambda: box.files.write_files(files))) == 3
    assert lose_replies(proxy, lambda: box.files.read("b/2")) == "2"


def test_a_request_that_turns_up_late_undoes_nothing(proxy, box):
    proxy.faults.extend([Fault("stall", "request"), None, Fault("stall", "request")])
    box.files.write("kept", "old")
    box.files.remove("kept")
    box.files.write("kept", "new")
    assert len(proxy.withheld) == 2
    proxy.deliver_late()
    assert box.files.read("kept") == "new"


def test_output_far_larger_than_the_log_survives_resets_and_a_stall(proxy, box):
    cuts = iter([Fault("reset", at=3 * MIB), Fault("stall", at=MIB), Fault("reset", at=9 * MIB)])
    proxy.otherwise = lambda: None if b"/Confirm" in proxy.requests[-1] else next(cuts, None)
    assert box.sh("seq 4000000") == numbers(4_000_000)
    assert proxy.spoiled == 3


def test_a_connect_whose_first_reply_is_lost_skips_nothing(proxy, box):
    handle = box.commands.run(
        "read; echo first; touch said; read; echo second", background=True, stdin=True
    )
    handle.disconnect()
    handle.send_stdin("\n")
    eventually(lambda: box.files.exists("said"))
    again = lose_replies(proxy, lambda: box.commands.connect(handle.pid))
    again.send_stdin("\n")
    assert again.wait().stdout == "first\nsecond\n"


def test_a_timeout_is_reported_across_a_break(proxy, box):
    proxy.faults.append(Fault("stall", at=400))
    with pytest.raises(sandlot.TimeoutException, match=r"timeout of 0\.5 s"):
        box.sh("seq 1000; sleep 100", timeout=0.5)


def test_a_watch_loses_and_repeats_no_event(proxy, box):
    box.files.make_dir("w")
    watch = lose_replies(proxy, lambda: box.watch("w"))
    faults = random.Random(1)
    proxy.otherwise = lambda: faults.choice([None, *LOST_REPLIES[:2]])
    box.sh("for n in {1..30}; do mkdir w/$n; sleep 0.01; done")
    assert watch.until("create", "30") == [("create", str(n)) for n in range(1, 31)]
    watch.stop()


@pytest.mark.parametrize("gzip", [False, True])
def test_large_files_survive_resets_both_ways(proxy, box, gzip):
    content = random.Random(2).randbytes(6 * MIB)
    for data in (content, io.BytesIO(b"skipped" + content)):
        if isinstance(data, io.BytesIO):
            data.seek(7)
        proxy.faults.extend([Fault("reset", "request", 3 * MIB), Fault("reset")])
        box.files.write("big", data, gzip=gzip)
        assert (
            box.sh("sha256sum big; mv big last").split()[0] == hashlib.sha256(content).hexdigest()
        )
    proxy.faults.extend([Fault("reset", at=2 * MIB), Fault("reset", at=MIB)])
    assert b"".join(box.read_stream("last", gzip=gzip)) == content
    assert proxy.spoiled == 6


def test_a_broken_upload_that_cannot_be_repeated_fails_and_keeps_the_old_file(proxy, box):
    box.files.write("kept", "precious")
    proxy.faults.append(Fault("reset", "request", 3 * MIB))
    with pytest.raises(sandlot.SandboxUnreachableException, match="Pass a file"):
        box.write_stream("kept", (bytes(MIB) for _ in range(64)))
    assert box.files.read("kept") == "precious"


def test_a_file_that_changes_during_a_break_is_never_spliced(proxy, box):
    direct = Sandbox.connect(box.sandbox_id)

    def replace_it_on_resume():
        if b"GET /files" in proxy.requests[-1]:
            proxy.otherwise = lambda: None
            direct.files.write("f", b"b" * 3 * MIB)

    def break_once():
        direct.files.write("f", b"a" * 3 * MIB)
        proxy.faults.append(Fault("reset", at=MIB))
        proxy.otherwise = replace_it_on_resume

    break_once()
    assert box.files.read("f", "bytes") == b"b" * 3 * MIB
    break_once()
    with pytest.raises(sandlot.SandboxException, match="has changed"):
        list(box.read_stream("f"))


@pytest.mark.parametrize("variant", range(2))
def test_a_session_is_right_when_requests_are_spoiled_at_random(proxy, box, tmp_path, variant):
    chance = random.Random(variant)

    def anything():
        side, at = (
            chance.choice(["request", "reply"]),
            int(10 ** chance.uniform(0, chance.choice([2, 6]))),
        )
        return chance.choice([Fault("reset", side, at), Fault(answer(503), side), None, None])

    proxy.otherwise = anything
    counter = box.commands.run("cat", background=True, stdin=True)
    for n in range(1, 21):
        box.sh(f"echo {n} >> log")
        counter.send_stdin(f"{n}\n")
    counter.close_stdin()
    assert counter.wait().stdout == box.files.read("log") == numbers(20)

    (tmp_path / "in").mkdir()
    (tmp_path / "in/blob").write_bytes(blob := chance.randbytes(5 * MIB))
    box.files.upload_dir(tmp_path / "in", "copy")
    box.files.download_dir("copy", tmp_path / "out")
    assert (tmp_path / "out/blob").read_bytes() == blob
    assert proxy.spoiled > 10


def test_retries_back_off_honour_retry_after_and_are_logged(proxy, box, caplog):
    proxy.faults.extend(Fault(answer(503), "request") for _ in range(3))
    proxy.faults.append(Fault(answer(429, "retry-after: 1"), "request"))
    began, logger = time.monotonic(), logging.getLogger("test")
    with caplog.at_level(logging.DEBUG, "test"):
        box.get_info(retries=RetryPolicy(backoff=0.04), logger=logger)
    assert time.monotonic() - began > 1
    delays = [each.args[-1] for each in caplog.records if each.levelname == "WARNING"]
    assert delays == pytest.approx([0.035, 0.07, 0.14, 1], rel=0.15)
    assert box.connection_config.api_key not in caplog.text


@pytest.mark.parametrize(
    ("fault", "error"),
    [
        (Fault(answer(503), "request"), sandlot.ServiceBusyException),
        (Fault(answer(429), "request"), sandlot.RateLimitException),
        (Fault("reset"), sandlot.SandboxUnreachableException),
    ],
)
def test_retries_run_out(proxy, box, fault, error):
    proxy.otherwise, before = lambda: fault, len(proxy.requests)
    with pytest.raises(error):
        box.get_info(retries=RetryPolicy(2, backoff=0))
    assert len(proxy.requests) - before == 3


def test_a_retry_after_beyond_the_timeout_is_not_waited_for(proxy, box):
    proxy.faults.append(Fault(answer(503, "retry-after: Fri, 01 Jan 2100 00:00:00 GMT"), "request"))
    with pytest.raises(sandlot.ServiceBusyException):
        box.get_info()


def test_a_silent_server_ends_in_the_timeout_that_names_its_setting(proxy, box):
    proxy.otherwise = lambda: Fault("stall")
    with pytest.raises(sandlot.TimeoutException, match=r"for 0\.3 s\n.*request_timeout"):
        box.files.exists("/", request_timeout=0.3)


@pytest.mark.parametrize("status", [200, 404])
def test_a_strangers_answer_is_not_taken_for_the_sandboxes(proxy, box, status):
    proxy.otherwise = lambda: Fault(answer(status), "request")
    for call in (lambda: box.files.exists("/"), box.kill, lambda: box.sh("true")):
        with pytest.raises(sandlot.SandboxException) as caught:
            call()
        assert caught.value.code == "bad_response"


def test_a_wrong_address_fails_after_two_retries(create_ours, caplog):
    with socket.socket() as unused, caplog.at_level(logging.WARNING):
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(sandlot.SandboxUnreachableException, match=url):
            create_ours(api_url=url, logger=logging.getLogger("test"))
    assert len(caplog.records) == 2


def test_a_stream_that_reconnects_but_never_advances_gives_up(proxy, box):
    handle = box.commands.run("read; head -c 1M /dev/zero", background=True, stdin=True)
    handle.disconnect()
    handle.send_stdin("\n")
    proxy.otherwise = lambda: Fault("reset", at=2000)
    with pytest.raises(sandlot.SandboxUnreachableException):
        box.commands.connect(handle.pid).wait()


def test_events_outlast_a_poll_that_fails(server, proxy):
    with Sandbox.create(api_url=proxy.url, retries=0) as sandbox:
        watch = sandbox.files.watch_dir(".")
        sandbox.commands.run("mkdir a")
        proxy.faults.append(Fault("reset"))
        with pytest.raises(sandlot.SandboxUnreachableException):
            watch.get_new_events()
        assert [event.name for event in watch.get_new_events()] == ["a"]


def test_input_that_blocks_through_several_tries_arrives_once(proxy, box):
    counter = box.commands.run("sleep 2.5; wc -c", background=True, stdin=True)
    counter.send_stdin(bytes(500_000))
    counter.close_stdin()
    assert counter.wait().stdout == "500000\n"
    assert sum(b"/SendInput" in request for request in proxy.requests) > 1
