"""The optional gRPC port."""

import base64
import json
import socket
import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

import httpx
import pytest
from e2b import Sandbox
from h2.settings import SettingCodes

from tests import harness
from tests.harness import eventually
from tests.integration.http2 import Channel
from tests.integration.raw import Envd, frame, output, route, shell

MIB = 1 << 20
OK = (0, "")


@pytest.fixture(scope="module")
def server(seed, tmp_path_factory):
    data_dir = tmp_path_factory.mktemp("grpc") / "data-grpc"
    with harness.running_server(data_dir, pool_size=1, grpc_port=0) as server:
        yield server


@pytest.fixture
def sandbox(server):
    with Sandbox.create(**server.options) as sandbox:
        yield sandbox


def port_of(server, sandbox):
    return server.api.post(f"/sandboxes/{sandbox.sandbox_id}/connect").json()["grpcPort"]


def connect(server, sandbox):
    return closing(Channel(port_of(server, sandbox), server.envd_headers(sandbox.sandbox_id)))


@pytest.fixture
def channel(server, sandbox):
    with connect(server, sandbox) as channel:
        yield channel


@pytest.fixture
def buf(server, sandbox):
    """Calls through `buf curl`. Gives the replies, and the error if there is one."""
    url = f"http://127.0.0.1:{port_of(server, sandbox)}"
    own = server.envd_headers(sandbox.sandbox_id)

    def call(method, *requests, headers=None):
        command = [Path(sys.executable).with_name("buf"), "curl", "--protocol=grpc"]
        command += ["--http2-prior-knowledge", "--schema=spec", "--data=@-", url + route(method)]
        command += [f"-H{k}: {v}" for k, v in (own | (headers or {})).items() if v is not None]
        data = "".join(map(json.dumps, requests))
        done = subprocess.run(command, cwd=harness.REPO, input=data, capture_output=True, text=True)
        assert not done.returncode or done.stderr.startswith("{"), done.stderr
        replies = json.loads("[" + done.stdout.replace("}\n{", "},{") + "]")
        return replies, json.loads(done.stderr) if done.returncode else None

    return call


def sockets(server):
    return sum(path.is_socket() for path in Path(f"/proc/{server.process.pid}/fd").iterdir())


def test_an_independent_client_makes_each_kind_of_call(buf, sandbox):
    as_root = {"Authorization": "Basic " + base64.b64encode(b"root:").decode()}
    events, error = buf("Start", shell("whoami; head -c 3M /dev/zero; exit 3"), headers=as_root)
    assert error is None
    assert output(events) == b"root\n" + bytes(3 * MIB)
    assert events[-1]["event"]["end"]["exitCode"] == 3

    token_alone = {"E2b-Sandbox-Id": None, "E2b-Sandbox-Port": None}
    (made,), _ = buf("MakeDir", {"path": "new"}, headers=token_alone)
    assert made["entry"]["path"] == "/home/user/new"

    counter = sandbox.commands.run("head -c 2M | wc -c", background=True, stdin=True)
    data = {"data": {"input": {"stdin": base64.b64encode(bytes(MIB)).decode()}}}
    assert buf("StreamInput", {"start": {"process": {"pid": counter.pid}}}, data, data)[1] is None
    assert counter.wait().stdout == f"{2 * MIB}\n"


def test_refusals_have_connects_code_and_words(server, sandbox, buf):
    envd = Envd(server, sandbox.sandbox_id)
    for headers in [
        {},
        {"X-Access-Token": "wrong"},
        {"Authorization": "Basic !"},
        {"Keepalive-Ping-Interval": "soon"},
    ]:
        over_connect = envd.call("Stat", headers, path="né 100%").json()
        assert buf("Stat", {"path": "né 100%"}, headers=headers) == ([], over_connect)
    sandbox.kill()
    _, error = buf("Start", shell("true"))
    assert error["code"] == "unavailable"
    assert "was not found" in error["message"]


def test_bad_calls_get_a_status_and_leave_the_connection_usable(server, sandbox, channel):
    assert channel.call("Fork", {}).status == (5, "there is no RPC POST /process.Process/Fork")
    for request, headers, code in [
        ({}, {":path": "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo"}, 12),
        ({}, {"E2b-Sandbox-Port": "80"}, 12),
        ({}, {"grpc-timeout": "5"}, 3),
        ({}, {"grpc-timeout": "123456789S"}, 3),
        ({}, {"grpc-encoding": "gzip"}, 3),
        ({}, {"content-type": "application/grpc+xml"}, 3),
        (b"", {}, 3),
        (frame({})[:-1], {}, 3),
        (frame(b"{"), {}, 3),
        (frame(b" " * (2 * MIB) + b"{}"), {}, 3),
        (frame(bytes(16 * MIB + 1)), {}, 3),
        (frame(bytes(MIB)), {"X-Access-Token": "wrong"}, 16),
    ]:
        assert channel.call("List", request, headers).status[0] == code, headers
    assert channel.call("List", {}, {":path": "/é"}).reset
    assert channel.call("List", {}).status == OK
    with closing(Channel(port_of(server, sandbox), {"X-API-Key": server.key})) as keyed:
        assert keyed.call("List", {}).status[0] == 16


def test_each_port_tells_a_client_of_the_other_what_it_is_for(server, sandbox):
    headers = {"Content-Type": "application/grpc"}
    reply = server.envd(sandbox.sandbox_id).post(route("List"), headers=headers)
    assert (reply.status_code, "grpc_port" in reply.text) == (400, True)
    reply = httpx.get(f"http://127.0.0.1:{port_of(server, sandbox)}/health", trust_env=False)
    assert (reply.status_code, "HTTP/2" in reply.text) == (400, True)


def test_grpc_timeout_ends_a_command_or_a_watch(sandbox, channel):
    reply = channel.call("Start", shell("sleep 100"), {"grpc-timeout": "300000u"})
    assert reply.status[0] == 4, reply
    assert sandbox.commands.list() == []
    assert channel.call("WatchDir", {"path": "/tmp"}, {"grpc-timeout": "200m"}).status[0] == 4
    assert channel.call("Start", shell("true"), {"grpc-timeout": "99999999H"}).status == OK


def test_a_reset_or_a_departure_cancels_the_work(server, sandbox, channel):
    channel.call("List", {})
    before = None
    while before != (before := sockets(server)):  # the pool's refill opens some too
        time.sleep(1.5)
    with connect(server, sandbox) as leaving:
        for each in (channel, leaving):
            streams = [each.start("WatchDir", {"path": "/tmp"}) for _ in range(5)]
            for stream in streams:
                each.wait(stream, lambda reply: reply.body)
        assert sockets(server) >= before + 10
        for stream in list(channel.replies)[1:]:
            channel.h2.reset_stream(stream)
        channel.flush()
    eventually(lambda: sockets(server) <= before, 5)
    assert channel.call("List", {}).status == OK


@pytest.mark.parametrize("window", [65535, 1 << 30], ids=["window", "socket"])
def test_a_client_that_does_not_read_costs_no_memory(server, sandbox, channel, window):
    channel.h2.update_settings({SettingCodes.INITIAL_WINDOW_SIZE: window})
    before = server.memory()
    stream = channel.start("Start", shell("head -c 60M /dev/zero; touch done"))
    time.sleep(3)
    assert server.memory() < before + 16 * MIB
    assert not sandbox.files.exists("done")
    reply = channel.wait(stream)
    assert (reply.status, len(output(reply.messages))) == (OK, 60 * MIB)


def test_streams_that_are_stuck_hold_up_no_other(sandbox, channel):
    channel.stalled.add(channel.start("Start", shell("yes")))
    deaf = sandbox.commands.run("sleep 100", background=True, stdin=True)
    feeding = channel.begin("StreamInput")
    channel.send(feeding, frame({"start": {"process": {"pid": deaf.pid}}}), end=False)
    data = frame({"data": {"input": {"stdin": "AAAA" * 20_000}}})
    channel.socket.settimeout(1)
    with pytest.raises(TimeoutError):
        channel.send(feeding, data * 1000)
    channel.socket.settimeout(30)
    assert channel.call("List", frame(b" " * MIB + b"{}")).status == OK


def test_a_connection_outlasts_any_number_of_calls(channel):
    for _ in range(25):
        streams = [channel.start("List", {}) for _ in range(100)]
        assert {channel.wait(stream).status for stream in streams} == {OK}


def test_a_flood_of_abandoned_calls_harms_only_its_own_connection(server, sandbox, channel):
    with connect(server, sandbox) as flood, suppress(OSError):
        for _ in range(5000):
            flood.h2.reset_stream(flood.begin("List"))
        flood.flush()
        time.sleep(1)
    assert channel.call("List", {}).status == OK


def test_shutdown_cuts_streams_promptly_and_without_a_status(start_server):
    server = start_server(grpc_port=0)
    sandbox = Sandbox.create(**server.options)
    assert f"gRPC is on 127.0.0.1:{port_of(server, sandbox)}" in server.log.read_text()
    with connect(server, sandbox) as channel, connect(server, sandbox) as stalled:
        stalled.h2.update_settings({SettingCodes.INITIAL_WINDOW_SIZE: 1 << 30})
        stalled.start("Start", shell("yes"))
        stream = channel.start("Start", shell("sleep 100"))
        channel.wait(stream, lambda reply: reply.body)
        time.sleep(1)
        began = time.monotonic()
        assert server.stop() == 0
        assert time.monotonic() - began < 5
        with suppress(ConnectionError):
            while channel.read():
                pass
        assert channel.replies[stream].trailers is None


def test_it_is_off_by_default(start_server):
    created = start_server().api.post("/sandboxes", json={"templateID": "base"})
    assert created.json()["grpcPort"] is None


def test_a_port_in_use_is_a_clear_error(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        flags = [f"--data-dir={tmp_path}/data", "--port=0", f"--grpc-port={taken.getsockname()[1]}"]
        done = subprocess.run(
            [*harness.SANDLOT, "serve", *flags], capture_output=True, text=True, timeout=60
        )
    assert done.returncode == 1
    assert "already in use" in done.stderr
    assert "--grpc-port" in done.stderr
