"""Real programs, through many rounds of hibernation."""

import signal

from e2b import PtySize, Sandbox

from tests.harness import Server, eventually
from tests.pause import guest
from tests.pause.guest import ask, hibernate, hold, run

ROUNDS = 20
NODE = """
let count = 0
require("http").createServer((_, reply) => reply.end(`${process.pid} ${++count}`))
  .listen(3000, () => console.log("ready"))
"""
CHANGE = """
echo {n} >> log; echo {n} > made-{n}; rm -f made-$(({n} - 2)); mv folder-$(({n} - 1)) folder-{n}
echo {n} | sudo tee -a /etc/debian_version; sudo rm "$(ls -d /usr/include/linux/*.h | head -1)"
head -c 200k /dev/urandom >> big; md5sum big > sum
"""


class Workload:
    def __init__(self, server):
        self.sandbox = sandbox = Sandbox.create(**server.options, metadata={"kept": "yes"})
        self.held = hold(sandbox, 32)
        self.node = guest.start(sandbox, NODE, shell=["node", "-e"])
        shell = sandbox.pty.create(PtySize(rows=24, cols=91), timeout=0)
        shell.disconnect()
        self.shell, self.round = shell.pid, 0
        sandbox.pty.send_stdin(self.shell, b"n=0\n")
        self.headers = int(run(sandbox, "mkdir folder-0; ls /usr/include/linux/*.h | wc -l"))

    def step(self, sandbox):
        """Checks all that the earlier rounds left, and adds to it."""
        done, n = range(1, self.round + 1), self.round + 1
        assert run(sandbox, "cat log 2>/dev/null; true").split() == [*map(str, done)]
        assert run(sandbox, "cat /etc/debian_version").split()[1:] == [*map(str, done)]
        assert set(run(sandbox, "ls | grep -e made- -e folder-").split()) == {
            f"folder-{self.round}",
            *(f"made-{each}" for each in done[-2:]),
        }
        assert int(run(sandbox, "ls /usr/include/linux/*.h | wc -l")) == self.headers - self.round
        run(sandbox, "[ ! -e sum ] || md5sum -c sum")
        assert sandbox.get_info().metadata == {"kept": "yes"}

        assert ask(sandbox) == [*self.held, n + 1]
        assert run(sandbox, "curl -sS localhost:3000") == f"{self.node} {n}"
        sandbox.pty.send_stdin(self.shell, b'echo "$$ $((++n)) $(stty size)" > said\n')
        eventually(lambda: run(sandbox, "cat said; true") == f"{self.shell} {n} 24 91")
        run(sandbox, CHANGE.format(n=n))
        self.round = n


def test_python_node_and_a_shell_come_through_every_round_and_a_copy(start_server):
    server = start_server()
    workload = Workload(server)
    sandbox = workload.sandbox
    for n in range(ROUNDS):
        workload.step(sandbox)
        hibernate(server, sandbox)
        eventually(lambda: not guest.held_on_host(server, sandbox))
        if n % 3 == 0:
            guest.reboot(server)
        else:
            server.stop(signal.SIGKILL if n % 3 == 1 else signal.SIGTERM)
            server.start()
        sandbox.connect()
    workload.step(sandbox)

    hibernate(server, sandbox)
    server.stop()
    copy = Server(
        guest.copy_folder(server.data_dir, server.data_dir.with_name("copy")), pool_size=0
    )
    try:
        moved = Sandbox.connect(sandbox.sandbox_id, **copy.start().options)
        workload.step(moved)
        hibernate(copy, moved)
        workload.step(moved.connect())
    finally:
        copy.remove()
