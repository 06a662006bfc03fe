"""The rules that divert and refuse a guest's traffic work on an older kernel."""

import socket

import pytest
from e2b import CommandExitException, Sandbox

from tests import harness
from tests.vm import limits


def test_an_allowed_port_is_reached_until_the_policy_closes(seed, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        listener.settimeout(60)
        settings = {"pool_size": 0, "guest_allow": f"127.0.0.1:{port}", **limits.SMALL}
        with harness.running_server(tmp_path / "data-egress", **settings) as server:
            sandbox = Sandbox.create(**server.options)
            send = f"echo hello >/dev/tcp/host.sandlot.internal/{port}"
            sandbox.commands.run(send)
            with listener.accept()[0] as connection:
                assert connection.recv(99) == b"hello\n"

            sandbox.update_network({"deny_out": ["0.0.0.0/0"]})
            with pytest.raises(CommandExitException, match="Connection refused"):
                sandbox.commands.run(send)
