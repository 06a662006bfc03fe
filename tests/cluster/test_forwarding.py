"""Every request here arrives at node a, for a sandbox on node b."""

import hashlib
import os
import socket
import ssl
from contextlib import closing, suppress
from pathlib import Path

import e2b
import pytest

from sandlot import PtySize
from sandlot.server.cluster import wire
from sandlot.server.folder import DataFolder
from sandlot.server.teams.tokens import Tokens
from tests.harness import eventually
from tests.integration.http2 import Channel
from tests.integration.raw import Envd, output, shell
from tests.operation.support import V1, ok
from tests.ports import support as ports

pytestmark = pytest.mark.xdist_group("cluster")
MIB = 1 << 20


@pytest.fixture(scope="module")
def sandbox(cluster):
    with cluster.client("a", on="b").Sandbox.create(transcript=True, timeout=900) as sandbox:
        assert sandbox.sandbox_id in cluster.nodes["b"].machines()
        sandbox.files.write("guest.py", Path(ports.__file__).with_name("guest.py").read_text())
        sandbox.commands.run("python3 guest.py &>log & until [ -e ready ]; do sleep 0.02; done")
        yield sandbox


@pytest.fixture(params=["ours", "e2b"])
def box(request, a, sandbox):
    if request.param == "ours":
        return sandbox
    return e2b.Sandbox.connect(sandbox.sandbox_id, **a.options)


def test_a_command_gets_its_input(box):
    command = box.commands.run("read a; echo $a$a; echo bad >&2", background=True, stdin=True)
    box.commands.send_stdin(command.pid, "é\n")
    result = command.wait()
    assert (result.stdout, result.stderr, result.exit_code) == ("éé\n", "bad\n", 0)


def test_a_terminal_is_resized_and_typed_into(box):
    terminal, shown = box.pty.create(PtySize(rows=24, cols=80)), []
    box.pty.resize(terminal.pid, PtySize(rows=31, cols=97))
    box.pty.send_stdin(terminal.pid, b"stty size; exit 0\n")
    terminal.wait(on_pty=shown.append)
    assert b"31 97" in b"".join(shown)


def test_a_large_file_goes_both_ways(box):
    box.files.write("large", content := os.urandom(24 * MIB + 1))
    assert box.files.read("large", format="bytes") == content


def test_a_watch_sees_a_change(box):
    box.files.make_dir(folder := f"/tmp/{os.urandom(4).hex()}")
    watch = box.files.watch_dir(folder)
    box.files.write(f"{folder}/new", "")
    assert eventually(watch.get_new_events)[0].name == "new"
    watch.stop()


def test_signed_urls_work_without_any_header(a, box):
    with a.client() as client:
        ok(client.post(box.upload_url("signed"), files={"file": b"content"}))
        assert client.get(url := box.download_url("signed")).content == b"content"
        assert client.get(url.replace("path=signed", "path=other")).status_code == 401


def test_a_reader_that_stalls_holds_its_command_back(a, sandbox):
    def written():
        return sandbox.commands.run("sleep 0.3; cat /tmp/count").stdout

    flood = "for n in $(seq 96); do echo $n > /tmp/count; head -c 1M /dev/zero; done"
    with Envd(a, sandbox.sandbox_id).stream("Start", shell(flood)) as events:
        eventually(lambda: written() == written(), 60)
        assert int(written()) < 96
        assert len(output(events)) == 96 * MIB


def test_a_guest_that_does_not_read_holds_its_visitor_back(a, sandbox):
    with ports.begin(a, sandbox, "POST /deaf", f"Content-Length: {1 << 31}") as connection:
        assert ports.fill(connection, bytes(1 << 16)) < 128 * MIB


def test_a_refusal_reaches_a_client_that_is_still_sending(a, sandbox):
    envd = Envd(a, sandbox.sandbox_id)
    for _ in range(5):
        assert envd.put("/tmp", bytes(8 * MIB)).status_code == 400
        assert envd.put("/tmp/x", bytes(8 * MIB), {"X-Access-Token": "no"}).status_code == 401
        ok(envd.call("List"))


@pytest.mark.parametrize("headers", [{}, {"Expect": "100-continue"}])
def test_a_refusal_does_not_wait_for_the_body(a, sandbox, headers):
    envd = Envd(a, sandbox.sandbox_id)
    with envd.begin_post("/files?path=/tmp/x", headers | {"x-access-token": "no"}, MIB) as unsent:
        assert unsent.recv(4096).startswith(b"HTTP/1.1 401")


def test_a_body_that_comes_only_when_asked_for_arrives(a, sandbox):
    headers = {"Expect": "100-continue", "Content-Type": "application/octet-stream"}
    with Envd(a, sandbox.sandbox_id).begin_post("/files?path=/tmp/late", headers, 4) as upload:
        assert ports.read_until(upload, b"\r\n\r\n").startswith(b"HTTP/1.1 100")
        upload.sendall(b"late")
        assert upload.recv(4096).startswith(b"HTTP/1.1 200")
    assert sandbox.files.read("/tmp/late") == "late"


def test_a_visitor_who_hangs_up_is_hung_up_on_the_guest(a, sandbox):
    with ports.visitor(a, sandbox) as visitor:
        with ports.begin(a, sandbox, "GET /events") as connection:
            ports.read_until(connection, b"first")
            assert visitor.get("/").json()["streams"] == 1
        eventually(lambda: visitor.get("/").json()["streams"] == 0)


def test_an_upload_that_is_cut_short_writes_nothing(a, sandbox):
    sandbox.files.write("/tmp/whole", "old")
    envd, octets = Envd(a, sandbox.sandbox_id), {"Content-Type": "application/octet-stream"}
    with envd.begin_post("/files?path=/tmp/whole", octets, 8 * MIB) as connection:
        connection.sendall(bytes(4 * MIB))
    assert sandbox.files.read("/tmp/whole") == "old"


def test_a_guest_sees_the_same_request_through_either_node(a, b, sandbox):
    def seen(node):
        with ports.visitor(node, sandbox, headers={"X-Word": b"\xe9"}) as visitor:
            found = visitor.post("/a%2Fb?c=%ff", content=iter([bytes(3 * MIB), b"x"])).json()
        found["headers"].pop("x-forwarded-port", None)
        return found

    assert seen(a) == seen(b)
    assert (seen(a)["path"], seen(a)["size"]) == ("/a%2Fb?c=%ff", 3 * MIB + 1)


def test_a_websocket_is_carried_until_both_ends_close(a, sandbox):
    upgrade = "Connection: Upgrade", "Upgrade: websocket"
    with ports.begin(a, sandbox, "GET /upgrade", *upgrade) as connection:
        assert ports.read_until(connection, b"\r\n\r\nhi").startswith(b"HTTP/1.1 101")
        connection.sendall(b"ping")
        assert ports.read_until(connection, b"PING") == b"PING"
        connection.shutdown(socket.SHUT_WR)
        assert ports.read_rest(connection) == b"bye"


def test_a_forwarded_port_carries_a_half_close(sandbox):
    with (
        sandbox.forward(9000) as forward,
        socket.create_connection(("127.0.0.1", forward.port), 30) as connection,
    ):
        connection.sendall(b"digest\n" + (content := os.urandom(8 * MIB)))
        connection.shutdown(socket.SHUT_WR)
        assert ports.read_rest(connection) == hashlib.sha256(content).digest()


@pytest.mark.parametrize("named", [True, False], ids=["by id", "by token alone"])
def test_grpc_has_its_streams_and_trailers(a, sandbox, named):
    port = int(a.log.read_text().partition("gRPC is on 127.0.0.1:")[2].split()[0])
    headers = a.envd_headers(sandbox.sandbox_id)
    headers = headers if named else {"X-Access-Token": headers["X-Access-Token"]}
    with closing(Channel(port, headers)) as channel:
        reply = channel.call("Start", shell("head -c 2M /dev/zero"))
        assert (reply.status, output(reply.messages)) == ((0, ""), bytes(2 * MIB))
        assert channel.call("Stat", {"path": "/missing"}).status[0] == 5


def test_metrics_are_gathered_from_every_node(cluster, a, sandbox, team):
    with cluster.client("a", on="a").Sandbox.create() as near:
        query = {"sandbox_ids": f"{near.sandbox_id},{sandbox.sandbox_id},missing"}

        def measured(api):
            return ok(api.get("/sandboxes/metrics", params=query))["sandboxes"].keys()

        eventually(lambda: measured(a.api) == {near.sandbox_id, sandbox.sandbox_id}, 30)
        assert not measured(team.api)
    assert sandbox.get_metrics()


def test_its_log_and_transcript_are_read(a, sandbox):
    sandbox.commands.run("echo on-record")
    assert "created from" in a.api.get(f"/v2/sandboxes/{sandbox.sandbox_id}/logs").text
    transcript = f"{V1}/sandboxes/{sandbox.sandbox_id}/transcript"
    eventually(lambda: "on-record" in a.api.get(transcript).text)


def test_another_team_finds_nothing(sandbox, team):
    for method in ("GET", "DELETE"):
        assert team.api.request(method, f"/sandboxes/{sandbox.sandbox_id}").status_code == 404


@pytest.mark.parametrize("has", ["no TLS", "no key", "another key", "the key"])
def test_the_peer_port_answers_only_the_clusters_key(cluster, b, has):
    report = cluster.reports()["b"]
    seed = Tokens(DataFolder(b.data_dir)).key("peers") if has == "the key" else bytes(32)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if has == "no key" else wire.contexts(seed)[0]
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    said = {"method": "GET", "path": "/health", "raw_path": "/health", "query_string": ""}
    said |= {"headers": [], "scheme": "http", "http_version": "1.1", "errand": {"node": "b"}}
    said |= dict.fromkeys(("client", "server", "extensions", "offer"))
    answer = b""
    with (
        suppress(ssl.SSLError, ConnectionError),
        socket.create_connection(("127.0.0.1", report["port"]), 30) as plain,
        plain if has == "no TLS" else tls.wrap_socket(plain) as connection,
    ):
        connection.sendall(wire.json_frame(wire.Frame.REQUEST, said) + wire.body_frames(b"", False))
        answer = connection.recv(1 << 16)
    assert (b'"status"' in answer) == (has == "the key")
