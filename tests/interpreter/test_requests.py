"""The interpreter's routes, without a client's help."""

import json

import pytest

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
