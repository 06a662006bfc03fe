"""The network of a sandbox that has been restored."""

import pytest

from tests.network import world as w
from tests.network.guest import dial, logged

WAIT = f"""
import socket
connection = socket.create_connection(("{w.SITE}", {w.ECHO}))
connection.recv(99)
print("open", flush=True); input()
try:
    connection.sendall(b"x"); connection.settimeout(10); print(connection.recv(1))
except ConnectionError:
    print("reset")
"""


@pytest.mark.parametrize("how", ["frozen", "hibernated", "forked"])
def test_old_connections_are_reset_and_the_policy_holds(create, how):
    sandbox = create(network={"deny_out": [w.RESOLVER]})
    allowed = dial(sandbox, "site.test", w.ECHO)
    waiting = sandbox.commands.run(WAIT, shell=["python", "-c"], background=True, stdin=True)
    next(iter(waiting))
    waiting.disconnect()
    if how == "forked":
        (after,) = sandbox.fork()
    else:
        sandbox.pause(hibernate=how == "hibernated")
        after = sandbox.connect()
    with after:
        after.commands.send_stdin(waiting.pid, "\n")
        assert after.commands.connect(waiting.pid).wait().stdout.endswith("reset\n")
        assert dial(after, "site.test", w.ECHO) == allowed != "ConnectionRefusedError"
        assert dial(after, w.RESOLVER, 53) == "ConnectionRefusedError"

        after.pause(hibernate=how == "hibernated")
        after.update_network({"deny_out": [w.SITE]})
        assert dial(after.connect(), w.SITE, w.ECHO) == "ConnectionRefusedError"
        assert logged(after, address=w.SITE, verdict="denied").port == w.ECHO
