"""Local TCP ports that lead into a sandbox."""

import asyncio
import hashlib
import os
import signal
import socket
import subprocess

import pytest

import sandlot
from sandlot._shared import frames
from tests.harness import SANDLOT, eventually
from tests.ports.support import fill, free_ports, listens, read_rest, read_until, serving

CONTENT = os.urandom(5 << 20)


def dial(port, command):
    connection = socket.create_connection(("127.0.0.1", port), timeout=10)
    connection.sendall(command + b"\n")
    return connection


def assert_carries(port):
    with dial(port, b"digest") as connection:
        connection.sendall(CONTENT)
        connection.shutdown(socket.SHUT_WR)
        assert read_rest(connection) == hashlib.sha256(CONTENT).digest()


def test_bytes_and_a_half_close_reach_a_private_loopback_port(private):
    with private.forward(9000) as local:
        assert local.host == "127.0.0.1"
        assert_carries(local.port)
        held = dial(local.port, b"echo\nhello")
        read_until(held, b"hello\n")
    with held, pytest.raises(ConnectionResetError):
        held.recv(1)
    assert not listens(local.port)
    local.close()


async def test_the_async_half_carries_several_at_once(private):
    sandbox = await sandlot.AsyncSandbox.connect(private.sandbox_id)
    async with await sandbox.forward(9000) as local:
        await asyncio.gather(*(asyncio.to_thread(assert_carries, local.port) for _ in range(4)))
    await local.close()
    assert not listens(local.port)


def test_a_reader_that_stalls_holds_the_writer_back(private):
    with private.forward(9000) as local, dial(local.port, b"echo") as connection:
        assert fill(connection, bytes(1 << 16)) < 128 << 20
        assert_carries(local.port)


def test_a_reset_and_a_closed_port_do_not_look_like_an_end(private):
    errors = []
    for port in (9000, 8999):
        with (
            private.forward(port, on_error=errors.append) as local,
            pytest.raises(ConnectionResetError),
            dial(local.port, b"reset") as connection,
        ):
            connection.recv(1)
    assert ["port is not open" in str(each) for each in errors] == [True]


def test_a_port_that_is_taken_or_impossible_is_refused(private):
    with private.forward(9000) as taken:
        for ports in ((9000, taken.port), (0, 0), (9000, 65536)):
            with pytest.raises(sandlot.InvalidArgumentException):
                private.forward(*ports)


def test_the_route_needs_the_access_token_and_an_upgrade(server, private):
    headers = server.envd_headers(private.sandbox_id)
    offer = {"Connection": "upgrade", "Upgrade": frames.PROTOCOL}
    wrong = headers | offer | {"X-Access-Token": private.traffic_access_token}
    assert server.client(wrong).get(f"{frames.PATH}9000").status_code == 401
    assert server.client(headers).get(f"{frames.PATH}9000").status_code == 400
    assert server.client(headers | offer).get(f"{frames.PATH}x").status_code == 400


@pytest.mark.parametrize("data", [b"\xff" * 4, frames.END + frames.frame(b"more")])
def test_a_bad_frame_is_refused(data):
    with pytest.raises(ValueError, match="frame"):
        frames.Decoder().feed(data)


@pytest.mark.parametrize("scheme", ["http", "socks5"])
def test_it_gets_through_a_proxy(private, tmp_path, scheme):
    [port] = free_ports(1)
    (tmp_path / "conf").write_text(f"Port {port}\nListen 127.0.0.1\n")
    command = "tinyproxy -d -c conf" if scheme == "http" else f"microsocks -i 127.0.0.1 -p {port}"
    with subprocess.Popen(command.split(), cwd=tmp_path, stdout=subprocess.DEVNULL) as proxy:
        try:
            eventually(lambda: listens(port))
            url = f"{scheme}://127.0.0.1:{port}"
            with sandlot.Sandbox.connect(private.sandbox_id, proxy=url).forward(9000) as local:
                assert_carries(local.port)
        finally:
            proxy.kill()


@pytest.mark.parametrize("ending", ["signal", "kill"])
def test_the_cli_forwards_until_a_signal_or_the_sandboxs_end(server, ending):
    [port] = free_ports(1)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with serving(server) as sandbox:
        command = [*SANDLOT, "sandbox", "forward", sandbox.sandbox_id, f"9000:{port}", "8000:0"]
        with subprocess.Popen(command, **pipes) as cli:
            try:
                assert cli.stdout.readline() == f"127.0.0.1:{port} -> 9000\n"
                assert cli.stdout.readline().endswith(" -> 8000\n")
                assert_carries(port)
                cli.send_signal(signal.SIGTERM) if ending == "signal" else sandbox.kill()
                assert cli.wait(10) != 0
                assert ("has ended" in cli.stderr.read()) == (ending == "kill")
            finally:
                cli.kill()
