"""The control plane refuses bad and unsupported requests in the shape that clients parse."""

import json
import socket

import pytest

JSON = {"Content-Type": "application/json"}


def assert_refused(response, status, words):
    assert (response.status_code, response.json()["code"]) == (status, status), response.text
    assert words in response.json()["message"]


@pytest.mark.parametrize(
    ("fields", "status", "words"),
    [
        ({"templateID": "nothing"}, 404, "does not exist"),
        ({"templateID": "\ud800"}, 400, "templateID"),
        ({"templateID": None}, 400, "templateID"),
        ({"timeout": 0}, 400, "timeout must be from 1"),
        ({"timeout": 10**30}, 400, "max_timeout"),
        ({"timeout": "5"}, 400, "timeout"),
        ({"cpuCount": 0}, 400, "cpuCount must be from 1"),
        ({"cpuCount": 10**6}, 400, "cpuCount must be from 1"),
        ({"memoryMB": -1}, 400, "memoryMB must be from 64"),
        ({"memoryMB": 10**30}, 400, "memoryMB must be from 64"),
        ({"envVars": {"A=B": "c"}}, 400, "not a valid name"),
        ({"envVars": {"A": "b\0"}}, 400, "NUL"),
        ({"envVars": {"A": "\udc80"}}, 400, ""),
        ({"envVars": {"A": "b" * 200_000}}, 400, "the limit is"),
        ({"envVars": {"A": 1}}, 400, "envVars.A"),
        ({"metadata": {str(n): "" for n in range(300)}}, 400, "at most 256"),
        ({"metadata": {"a": "b" * 70_000}}, 400, "the limit is"),
        ({"metadata": {"\ud800": "b"}}, 400, ""),
        ({"metadata": {"a": "b" * (2 << 20)}}, 413, "larger than 1 MiB"),
        ({"autoPauseMemory": False}, 400, "only with autoPause"),
        (
            {"autoPause": True, "autoPauseMemory": False, "autoResume": {"enabled": True}},
            400,
            "without",
        ),
        ({"pausedRetentionSeconds": 0}, 400, "pausedRetentionSeconds"),
        ({"network": {"allow_public_traffic": False}}, 400, "not an option"),
        ({"volumeMounts": [{"name": "a", "path": "/a"}]}, 404, "volume 'a'"),
        ({"volumeMounts": [{"name": "a"}]}, 400, "path"),
        ({"mcp": {"exa": {}}}, 400, "MCP"),
        ({"iam": {"tokens": {"a": {}}}}, 400, "identity"),
        ({"gpus": 1}, 400, "does not know this option"),
    ],
    ids=lambda value: ascii(value)[:40],
)
def test_a_bad_create_is_refused_and_starts_nothing(server, fields, status, words):
    before = server.running()
    body = json.dumps({"templateID": "base"} | fields)
    assert_refused(server.api.post("/v2/sandboxes", content=body, headers=JSON), status, words)
    assert server.running() == before


@pytest.mark.parametrize(
    "body",
    [b"", b"{", b"[]", b"null", b"\xff\xfe{", b"[" * 100_000, b'{"timeout": ' + b"9" * 9000 + b"}"],
    ids=lambda value: ascii(value[:12]),
)
def test_a_body_that_is_not_a_json_object_is_refused(server, body):
    assert_refused(server.api.post("/sandboxes", content=body, headers=JSON), 400, "body")


@pytest.mark.parametrize(
    "query",
    [
        "limit=0",
        "limit=101",
        "state=asleep",
        "order=sideways",
        "startedAfter=yesterday",
        "nextToken=x",
        "metadata=x",
        "metadata=a%3D%00",
    ],
)
def test_a_bad_list_query_names_its_parameter(server, query):
    assert_refused(server.api.get(f"/v2/sandboxes?{query}"), 400, query.partition("=")[0])


@pytest.mark.parametrize(
    ("method", "route", "status"),
    [
        ("GET", "/nothing", 404),
        ("PUT", "/sandboxes", 405),
        ("GET", "/sandboxes/%00%ff%2F", 404),
        ("GET", "/sandboxes/nothing/logs", 404),
        ("GET", "/v2/templates/nothing", 404),
        ("POST", "/v3/templates", 400),
        ("DELETE", "/templates/tags", 400),
    ],
)
def test_unknown_routes_and_missing_bodies_are_told_apart(server, method, route, status):
    words = "must be a JSON object" if status == 400 else ""
    assert_refused(server.api.request(method, route), status, words)


def test_a_bad_timeout_leaves_the_sandbox_as_it_was(server, sandbox):
    before = sandbox.get_info().end_at
    for timeout in (-1, 10**20, None):
        response = server.api.post(
            f"/sandboxes/{sandbox.sandbox_id}/timeout", json={"timeout": timeout}
        )
        assert_refused(response, 400, "timeout")
    assert sandbox.get_info().end_at == before


def test_routing_needs_both_headers_and_a_real_port(server, sandbox):
    address = {"E2b-Sandbox-Id": sandbox.sandbox_id}
    assert_refused(server.client(address).get("/health"), 400, "together")
    assert_refused(server.client(address | {"E2b-Sandbox-Port": "0"}).get("/"), 400, "port")
    by_host = server.client({"Host": sandbox.get_host(49983)})
    assert by_host.get("/health").status_code == 204
    sandbox.kill()
    assert_refused(by_host.get("/health"), 502, "was not found")


@pytest.mark.parametrize(
    "request_bytes",
    [b"\x16\x03\x01 not HTTP\r\n\r\n", b"GET / HTTP/1.1\r\nX: " + b"a" * 70_000],
    ids=["garbage", "endless header"],
)
def test_what_is_not_http_gets_an_error_and_is_disconnected(server, request_bytes):
    with socket.create_connection(("127.0.0.1", server.port), timeout=10) as connection:
        connection.sendall(request_bytes)
        reply = connection.makefile("rb").read()
    assert json.loads(reply.partition(b"\r\n\r\n")[2])["code"] == 400
