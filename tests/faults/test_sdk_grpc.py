"""Our SDK uses gRPC where it gets through, and Connect where it does not."""

import logging
import re
import socket
import uuid
from contextlib import ExitStack, closing

import pytest

import sandlot
from tests import harness
from tests.faults.conftest import QUICK
from tests.faults.proxy import Fault, FaultyProxy, answer

_hosts = (f"127.0.1.{n}" for n in range(1, 255))  # the SDK remembers its verdict on an address


@pytest.fixture(scope="module")
def server(seed, tmp_path_factory):
    data_dir = tmp_path_factory.mktemp("grpc") / f"data-{uuid.uuid4().hex[:8]}"
    with harness.running_server(data_dir, pool_size=1, grpc_port=0) as server:
        created = server.api.post("/v2/sandboxes", json={"templateID": "base"}).json()
        server.grpc_port = created["grpcPort"]
        yield server


@pytest.fixture
def host():
    return next(_hosts)


@pytest.fixture
def grpc_proxy(server, host):
    with closing(FaultyProxy(server.grpc_port, (host, server.grpc_port))) as proxy:
        yield proxy


@pytest.fixture
def create(server, host, create_ours, caplog):
    caplog.set_level(logging.DEBUG, "test")
    with ExitStack() as stack:
        front = stack.enter_context(closing(FaultyProxy(server.port, (host, 0))))
        options = {"api_url": front.url, "api_key": server.key, "logger": logging.getLogger("test")}
        yield lambda **more: create_ours(**options, retries=QUICK, **more)


def protocols(caplog):
    return set(re.findall(r"(gRPC|POST) /(?:process|filesystem)\.", caplog.text))


def test_commands_watches_and_file_calls_go_by_grpc(create, grpc_proxy, caplog):
    box = create()
    unread = [box.commands.run("yes", background=True, retain_output=False) for _ in range(3)]
    watch = box.watch(".")
    assert box.files.make_dir("é")
    watch.until("create", "é")
    watch.stop()
    counter = box.commands.run("wc -c", background=True, stdin=True, user="root")
    counter.send_stdin(bytes(3 << 20))
    counter.close_stdin()
    assert counter.wait().stdout == f"{3 << 20}\n"
    assert all(each.kill() for each in unread)
    with pytest.raises(sandlot.FileNotFoundException, match="'/home/user/ü%20' does not exist"):
        box.files.get_info("ü%20")
    with pytest.raises(sandlot.TimeoutException):
        box.sh("sleep 10", timeout=0.1)
    box.kill()
    with pytest.raises(sandlot.SandboxNotRunningException):
        box.sh("true")
    assert protocols(caplog) == {"gRPC"}


def test_http_version_keeps_to_connect(create, grpc_proxy, caplog):
    assert create(http_version="1.1").sh("echo hi") == "hi\n"
    assert (protocols(caplog), grpc_proxy.requests) == ({"POST"}, [])


@pytest.mark.parametrize("block", ["closed", "silent", "reset", "http/1.1"])
def test_blocked_grpc_falls_back_to_connect_and_is_not_tried_again(
    server, host, create, caplog, block
):
    with ExitStack() as stack:
        if block == "silent":
            stack.enter_context(socket.create_server((host, server.grpc_port)))
        elif block != "closed":
            proxy = stack.enter_context(
                closing(FaultyProxy(server.grpc_port, (host, server.grpc_port)))
            )
            proxy.otherwise = lambda: Fault("reset" if block == "reset" else answer(400), "request")
        box = create()
        assert [box.sh("echo ran >> log; wc -l < log") for _ in range(3)] == ["1\n", "2\n", "3\n"]
    assert protocols(caplog) == {"POST"}
    assert caplog.text.count("gRPC does not get through") == 1


def test_a_command_goes_on_by_connect_when_grpc_is_cut_off(create, grpc_proxy, caplog):
    box, lines = create(), 2_000_000
    cut = []

    def cut_off(piece):
        if not cut:
            cut.append(grpc_proxy.close())

    result = box.commands.run(f"echo ran >> log; seq {lines}", on_stdout=cut_off)
    assert result.stdout == "".join(f"{n}\n" for n in range(1, lines + 1))
    assert box.files.read("log") == "ran\n"
    assert protocols(caplog) == {"gRPC", "POST"}


def test_another_server_on_that_port_is_not_used(server, start_server, host, create, caplog):
    other = start_server(grpc_port=0)
    port = other.api.post("/v2/sandboxes", json={"templateID": "base"}).json()["grpcPort"]
    with closing(FaultyProxy(port, (host, server.grpc_port))) as stranger:
        assert create().sh("echo hi") == "hi\n"
        assert stranger.requests
    assert protocols(caplog) == {"POST"}


def test_a_pause_is_told_by_grpc_and_a_handle_outlasts_it(create, grpc_proxy, caplog):
    box = create(lifecycle={"on_timeout": "pause", "auto_resume": True})
    handle = box.commands.run("echo before; read; echo after", background=True, stdin=True)
    box.pause()
    with pytest.raises(sandlot.SandboxNotRunningException) as caught:
        handle.wait()
    assert (caught.value.code, box.is_running()) == ("sandbox_paused", False)
    handle.send_stdin("\n")
    assert handle.wait().stdout == "before\nafter\n"
    assert protocols(caplog) == {"gRPC"}
    box.kill()
