"""HTTP to a sandbox's ports."""

import socket
import time
from contextlib import suppress

import httpx
import pytest

from tests.harness import eventually
from tests.ports.support import begin, fill, read_rest, read_until, serving, visitor

UPGRADE = ("Connection: keep-alive, Upgrade", "Upgrade: websocket")


@pytest.fixture
def web(server, public):
    with visitor(server, public) as client:
        yield client


@pytest.mark.parametrize("path", ["/", "/health", "/files?a=%2F&b", "/sandboxes/x", "/a%2Fb//c"])
def test_every_path_is_the_guests(web, path):
    assert web.get(path).json()["path"] == path


def test_the_routing_headers_need_no_name_and_give_inert_content(server, public, web):
    address = {"E2b-Sandbox-Id": public.sandbox_id, "E2b-Sandbox-Port": "8000"}
    reply = server.client(address).post("/", content=bytes(3 << 20))
    assert reply.json()["size"] == 3 << 20
    assert not reply.json()["headers"].keys() & {"e2b-sandbox-id", "e2b-sandbox-port"}
    assert reply.headers["content-security-policy"] == "sandbox"
    assert reply.headers["x-content-type-options"] == "nosniff"
    assert "content-security-policy" not in web.get("/").headers


def test_our_credentials_and_hop_headers_stay_outside(server, public, web):
    sent = {
        "X-API-Key": server.key,
        "X-Access-Token": server.envd_headers(public.sandbox_id)["X-Access-Token"],
        "E2B-Traffic-Access-Token": public.traffic_access_token,
        "Cookie": "a=1; sandlot_pass=x; b=2",
        "Connection": "x-hop, content-length",
        "X-Hop": "1",
        "Proxy-Authorization": "Basic eA==",
        "X-Forwarded-Host": "other.invalid",
    }
    seen = web.post("/", headers=sent, content=b"abc").json()
    assert seen["size"] == 3
    for usual in ("accept", "accept-encoding", "user-agent", "content-length"):
        del seen["headers"][usual]
    assert seen["headers"] == {
        "host": public.get_host(8000),
        "cookie": "a=1; b=2",
        "connection": "close",
        "x-forwarded-for": "127.0.0.1",
        "x-forwarded-host": public.get_host(8000),
        "x-forwarded-proto": "http",
    }


def test_the_guests_own_credentials_pass(web):
    own = {"x-api-key": "mine", "x-access-token": "a_b", "authorization": "Bearer x"}
    assert own.items() <= web.get("/", headers=own).json()["headers"].items()


def test_a_request_and_its_answer_stream_at_once(server, public):
    with begin(server, public, "POST /echo", "Transfer-Encoding: chunked") as connection:
        for word in (b"one", b"two"):
            connection.sendall(b"3\r\n%s\r\n" % word)
            read_until(connection, word)
        connection.sendall(b"0\r\n\r\n")
        read_until(connection, b"0\r\n\r\n")


def test_a_client_that_leaves_ends_the_guests_stream(server, public, web):
    with begin(server, public, "GET /events") as connection:
        read_until(connection, b"data: first")
        assert web.get("/").json()["streams"] == 1
    eventually(lambda: web.get("/").json()["streams"] == 0)


def test_a_slow_side_holds_the_other_back(server, public):
    before = server.memory()
    with (
        begin(server, public, "GET /endless"),
        begin(server, public, "POST /deaf", f"Content-Length: {1 << 40}") as upload,
    ):
        assert fill(upload, bytes(1 << 16)) < 64 << 20
        assert server.memory() - before < 16 << 20


def test_an_upgrade_carries_early_bytes_and_a_half_close(server, public):
    with begin(server, public, "GET /upgrade", *UPGRADE, then=b"early") as connection:
        assert read_until(connection, b"hiEARLY").startswith(b"HTTP/1.1 101")
        connection.sendall(b"late")
        connection.shutdown(socket.SHUT_WR)
        assert read_rest(connection) == b"LATEbye"


def test_the_connection_goes_on_after_a_declined_upgrade(server, public):
    following = f"GET /next HTTP/1.1\r\nHost: {public.get_host(8000)}\r\n\r\n".encode()
    with begin(server, public, "GET /", *UPGRADE, then=following) as connection:
        assert read_until(connection, b"/next").count(b"HTTP/1.1 200") == 2


def test_h2c_is_not_offered_to_the_guest(web):
    offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": ""}
    assert "upgrade" not in web.get("/", headers=offer).json()["headers"]
    assert web.post("/", headers=offer, content=b"abc").json()["size"] == 3


@pytest.mark.parametrize(
    "answer",
    [
        b"",
        b"SSH-2.0\r\n\r\n",
        b"HTTP/1.1 999 X\r\n\r\n",
        b"HTTP/1.1 200 OK\r\nA: \x01\r\n\r\n",
        b"HTTP/1.1 200 OK\r\nContent-Length: -1\r\n\r\n",
        b"HTTP/1.1 200 OK\r\nA: " + b"a" * (1 << 20) + b"\r\n\r\n",
        b"HTTP/1.1 101 OK\r\nUpgrade: unasked\r\n\r\n",
        b"HTTP/1.1 100 Continue\r\n\r\n" * 100 + b"HTTP/1.1 200 OK\r\n\r\n",
    ],
    ids=lambda answer: repr(answer[:30]),
)
def test_an_answer_that_is_not_http_is_a_502(web, answer):
    reply = web.post("/raw", content=answer)
    assert (reply.status_code, "HTTP/1.1" in reply.json()["message"]) == (502, True)


@pytest.mark.parametrize(
    ("answer", "body"),
    [
        (b"304 X\r\nContent-Length: 5\r\n\r\n", b""),
        (b"103 X\r\n\r\nHTTP/1.1 200 X\r\nContent-Length: 1\r\n\r\nab", b"a"),
        (
            b"200 X\r\nContent-Length: 9\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\n\r\n",
            b"a",
        ),
        (b"200 X\r\nSet-Cookie: sandlot_pass=x\r\n\r\nall", b"all"),
    ],
)
def test_an_odd_answer_is_framed_anew(web, answer, body):
    reply = web.post("/raw", content=b"HTTP/1.1 " + answer)
    assert (reply.content, reply.headers.get("set-cookie")) == (body, None)
    assert int(web.head("/").headers["content-length"]) > 0


def test_an_answer_that_is_cut_short_does_not_look_whole(web):
    with pytest.raises(httpx.TransportError):
        web.post("/raw", content=b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n")


def test_refusals_are_e2bs_and_a_page_for_browsers(server, public):
    closed = visitor(server, public, 8999)
    assert closed.get("/").status_code == 502
    assert "port is not open" in closed.get("/").json()["message"]
    page = closed.get("/", headers={"Accept": "text/html"})
    assert (page.status_code, "port is not open" in page.text) == (502, True)
    assert page.headers["content-type"].startswith("text/html")
    assert "sandbox" in page.headers["content-security-policy"]
    for port in (0, 65536):
        assert visitor(server, public, port).get("/").status_code == 400


def test_a_mask_https_ports_and_hidden_loopback_listeners(server):
    network = {"mask_request_host": "inside:${PORT}", "https_ports": [8443, 9000, 8001]}
    with serving(server, expose_localhost_ports=False, **network) as sandbox:
        seen = visitor(server, sandbox, 8443).get("/").json()["headers"]
        assert (seen["host"], seen["x-forwarded-host"]) == ("inside:8443", sandbox.get_host(8443))
        assert "port is not open" in visitor(server, sandbox, 8000).get("/").text
        assert visitor(server, sandbox, 8001).get("/").status_code == 502


def open_streams(server, sandbox):
    events = begin(server, sandbox, "GET /events")
    upgraded = begin(server, sandbox, "GET /upgrade", *UPGRADE)
    read_until(events, b"first\n\n\r\n")
    read_until(upgraded, b"\r\n\r\nhi")
    return events, upgraded


def assert_cut(*connections):
    for connection in connections:
        with connection, suppress(ConnectionResetError):
            assert read_rest(connection) == b""


def test_a_sandboxs_end_cuts_its_streams(server):
    with serving(server) as sandbox:
        streams, waiting = open_streams(server, sandbox), begin(server, sandbox, "GET /deaf")
    assert_cut(*streams)
    with waiting:
        assert read_until(waiting, b"was not found").startswith(b"HTTP/1.1 502")
    assert "was not found" in visitor(server, sandbox).get("/").json()["message"]


def test_connections_are_capped_and_cut_by_a_stop_after_which_ports_work(start_server):
    server = start_server(max_inbound_connections=2)
    with serving(server) as sandbox:
        streams = open_streams(server, sandbox)
        assert visitor(server, sandbox).get("/").status_code == 429
        for connection in streams:
            connection.close()
        eventually(lambda: visitor(server, sandbox).get("/").status_code == 200)
        time.sleep(0.2)  # for the second to be freed too

        streams, began = open_streams(server, sandbox), time.monotonic()
        assert server.stop() == 0
        assert time.monotonic() - began < 8
        assert_cut(*streams)
        assert visitor(server.start(), sandbox).get("/").status_code == 200
    assert "ERROR" not in server.log.read_text()
