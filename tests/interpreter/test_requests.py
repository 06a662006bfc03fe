"""The interpreter's routes, without a client's help."""

import json
import subprocess
from itertools import islice

import httpx
import pytest

import sandlot
from sandlot.server.interpreter import languages
from sandlot.server.interpreter.registry import MAX_CONTEXTS

ROUTES = [
    ("POST", "/execute"),
    ("GET", "/contexts"),
    ("POST", "/contexts"),
    ("POST", "/contexts/default-python/restart"),
    ("DELETE", "/contexts/default-python"),
]


@pytest.fixture
def port(server, sandbox):
    headers = server.envd_headers(sandbox.sandbox_id) | {"E2b-Sandbox-Port": "49999"}
    with server.client(headers) as client:
        yield client


def events(reply):
    return [json.loads(line) for line in reply.raise_for_status().text.splitlines()]


def test_every_route_needs_a_token_of_this_sandbox(server, sandbox, create):
    other = create()
    address = {"E2b-Sandbox-Id": sandbox.sandbox_id, "E2b-Sandbox-Port": "49999"}
    wrong = [
        {},
        {"X-API-Key": server.key},
        {"X-Access-Token": server.envd_headers(other.sandbox_id)["X-Access-Token"]},
        {"E2B-Traffic-Access-Token": other.traffic_access_token},
    ]
    with server.client(address) as client:
        for method, path in ROUTES:
            for headers in wrong:
                reply = client.request(method, path, headers=headers, json={"code": "1"})
                assert reply.status_code == 401
        right = {"E2B-Traffic-Access-Token": sandbox.traffic_access_token}
        assert len(client.get("/contexts", headers=right).json()) == 2
        assert client.post("/execute", headers=right, json={"code": "1"}).status_code == 401
        assert client.get("/health").status_code == 200
        sandbox.kill()
        assert client.get("/health").status_code == 502


def test_bad_requests_get_a_reason(port):
    for body, status, words in [
        (b"", 400, "code"),
        (b"{", 400, "JSON"),
        (b"[" * 100_000, 400, "JSON"),
        (b'{"code": 1}', 400, "code"),
        (b'{"code": "\\ud800"}', 400, "JSON"),
        (b'{"code": "", "colour": "red"}', 400, "colour"),
        (b'{"code": "", "env_vars": {"a=b": ""}}', 400, "not a valid name"),
        (b'{"code": "", "env_vars": {"a": "\\u0000"}}', 400, "NUL"),
        (b'{"code": "", "language": "../x"}', 400, "not the name of a language"),
        (b'{"code": "", "language": "js", "context_id": "x"}', 400, "not both"),
        (b'{"code": "", "context_id": "x"}', 404, "'x' was not found"),
        (b'{"code": "%s"}' % (b"#" * (16 << 20)), 413, "16 MiB"),
    ]:
        reply = port.post("/execute", content=body)
        assert (reply.status_code, words in reply.json()["message"]) == (status, True), reply.text
    assert port.get("/execute").status_code == 404
    assert port.delete("/contexts/x").status_code == 404
    large = events(port.post("/execute", json={"code": f"len('{'a' * (15 << 20)}')"}))
    assert large[1]["text"] == str(15 << 20)


def test_a_repeated_key_gives_the_same_answer_and_runs_nothing(port):
    cell = {"code": "n = globals().get('n', 0) + 1; n"}
    first = events(port.post("/execute", json=cell, headers={"Idempotency-Key": "a"}))
    assert events(port.post("/execute", json=cell))[1]["text"] == "2"
    assert events(port.post("/execute", json=cell, headers={"Idempotency-Key": "a"})) == first
    assert events(port.post("/execute", json=cell))[1]["text"] == "3"
    made = [port.post("/contexts", headers={"Idempotency-Key": "b"}).json() for _ in range(2)]
    assert made[0] == made[1]
    assert len(port.get("/contexts").json()) == 3

    port.post("/execute", json={"code": "print('x' * 6_000_000)"})  # more than the log holds
    assert port.post("/execute", json=cell, headers={"Idempotency-Key": "a"}).status_code == 410
    assert events(port.post("/execute", json=cell))[1]["text"] == "4"


def test_a_retry_after_a_rollback_runs_nothing(port, sandbox):
    ours, cell = sandlot.Sandbox.connect(sandbox.sandbox_id), {"code": "open('ran', 'w')"}
    snapshot = ours.create_snapshot(mode="filesystem")
    events(port.post("/execute", json=cell, headers={"Idempotency-Key": "a"}))
    ours.rollback(snapshot)
    ours.delete_snapshot(snapshot)
    # The second is what a server that has restarted meanwhile would go by.
    for retry in ({"Idempotency-Key": "a"}, {"Idempotency-Key": "b", "Sandlot-Replay": "true"}):
        reply = port.post("/execute", json=cell, headers=retry)
        assert (reply.status_code, "rolled back" in reply.text) == (410, True)
    assert not ours.files.exists("ran")


def test_a_cell_that_was_cut_off_on_its_way_in_is_fed_afresh(port, sandbox):
    pid = int(
        events(port.post("/execute", json={"code": "echo $$", "language": "bash"}))[1]["text"]
    )
    code = f"echo whole #{'x' * 2_500_000}"  # more than the buffers hold
    cell, key = {"code": code, "language": "bash"}, {"Idempotency-Key": "a"}
    sandbox.commands.run(f"kill -STOP {pid}", user="root")
    with pytest.raises(httpx.ReadTimeout):
        port.post("/execute", json=cell, headers=key, timeout=0.4)
    interrupted = f"until grep -q '^ShdPnd.*2$' /proc/{pid}/status; do sleep 0.02; done"
    sandbox.commands.run(f'timeout 3 sh -c "{interrupted}"; kill -CONT {pid}', user="root")
    with port.stream("POST", "/execute", json=cell, headers=key) as reply:
        lines = (line for line in islice(reply.iter_lines(), 5) if "stdout" in line)
        assert json.loads(next(lines))["text"] == "whole\n"


def test_bash_runs_no_piece_of_a_cell_that_it_was_interrupted_in_reading(tmp_path):
    cell = languages.Cell("echo 'a; >one `>two` $(>three) | >four' # note", {})
    line = languages.request("bash", "0" * 16, cell).splitlines()[1]
    for start in range(line.index(b"echo"), line.index(b"note")):
        subprocess.run(["bash"], input=line[start:], cwd=tmp_path, capture_output=True)
    assert [*tmp_path.iterdir()] == []


def test_a_restart_ends_the_cells_that_are_waiting_too(port):
    cell, soon = {"code": "import time; time.sleep(99)"}, {"Keepalive-Ping-Interval": "1"}
    with (
        port.stream("POST", "/execute", json=cell),
        port.stream("POST", "/execute", json=cell, headers=soon) as waiting,
    ):
        port.post("/contexts/default-python/restart", timeout=20).raise_for_status()
        assert b"restarted while the cell waited" in waiting.read()


def test_a_quiet_cell_sends_keepalives(port):
    cell, asked = {"code": "import time; time.sleep(1.3)"}, {"Keepalive-Ping-Interval": "1"}
    kinds = [each["type"] for each in events(port.post("/execute", json=cell, headers=asked))]
    assert (set(kinds[:-1]), kinds[-1]) == (
        {"number_of_executions", "keepalive"},
        "end_of_execution",
    )


def test_contexts_are_limited_and_removing_one_makes_room(port):
    made = [port.post("/contexts", json={"language": "bash"}) for _ in range(MAX_CONTEXTS - 1)]
    assert [each.status_code for each in made] == [200] * (MAX_CONTEXTS - 2) + [429]
    port.delete(f"/contexts/{made[0].json()['id']}").raise_for_status()
    assert port.post("/contexts", json={"language": "bash"}).status_code == 200


@pytest.mark.parametrize("spoil", ["echo '[{\"id\": 1}]' >", "truncate -s 1G", "mkfifo"])
def test_a_spoilt_list_of_contexts_counts_as_empty(port, sandbox, spoil):
    sandbox.commands.run(f"{spoil} /dev/.sandlot-contexts", user="root")
    assert len(port.get("/contexts").json()) == 2
    assert port.post("/contexts", json={"language": "bash"}).status_code == 200
