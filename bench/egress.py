"""A guest's connections out, beside the same program on the host's loopback."""

import subprocess
import sys
import time
from pathlib import Path
from statistics import median

from bench.rows import Row
from sandlot import Sandbox
from tests.harness import eventually

MIB = 1 << 20

SERVER = """
import socket, threading
def serve(connection):
    with connection:
        order, block = connection.recv(1), bytearray(1 << 20)
        try:
            while order == b"d": connection.sendall(block)
            while order == b"u" and connection.recv_into(block): pass
            connection.sendall(b"!")
        except OSError: pass
listener = socket.create_server(("127.0.0.1", 0), backlog=512)
print(listener.getsockname()[1], flush=True)
while True: threading.Thread(target=serve, args=(listener.accept()[0],), daemon=True).start()
"""

CLIENT = """
import socket, statistics, sys, time
address, order = (socket.gethostbyname(sys.argv[1]), int(sys.argv[2])), sys.argv[3]
block = bytearray(1 << 20)
def once():
    began, left = time.perf_counter(), 2 << 30
    with socket.create_connection(address) as s:
        s.sendall(order[0].encode())
        if order == "download":
            while left > 0: left -= s.recv_into(block) or sys.exit("cut short")
        elif order == "dawdle":
            for _ in range(100): s.recv(4096); time.sleep(0.1)
        else:
            if order == "upload":
                for _ in range(2048): s.sendall(block)
                s.shutdown(socket.SHUT_WR)
            assert s.recv(1) == b"!"
        return time.perf_counter() - began
def paced():
    time.sleep(0.001)
    return once()
print(statistics.median(paced() for _ in range(500 if order == "connect" else 1)))
"""


def egress(serve, baselines):
    with subprocess.Popen([sys.executable, "-c", SERVER], stdout=subprocess.PIPE) as far:
        try:
            port = str(int(far.stdout.readline()))
            with (
                serve(pool_size=0, guest_allow=f"127.0.0.1:{port}") as server,
                Sandbox.create(**server.options) as sandbox,
            ):
                yield from _rows(server, sandbox, port)
        finally:
            far.kill()


def _rows(server, sandbox, port):
    def inside(order):
        command = ["python", "-c", CLIENT, "host.sandlot.internal", port, order]
        return float(sandbox.commands.run(command).stdout)

    def both(order):
        direct = [sys.executable, "-c", CLIENT, "127.0.0.1", port, order]
        pairs = [(inside(order), float(subprocess.check_output(direct))) for _ in range(5)]
        return map(median, zip(*pairs, strict=True))

    for way in ("download", "upload"):
        took, base = both(way)
        result, baseline = f"{2048 / took:.0f} MiB/s", f"direct = {2048 / base:.0f} MiB/s"
        yield Row(f"Egress: 2 GiB {way}", result, baseline, base / took, "direct", 0.33, True)

    took, base = (each * 1e3 for each in both("connect"))
    work = "Egress: added to a connection and its first byte"
    yield Row(work, f"{took:.2f} ms", f"direct = {base:.2f} ms", took - base, "ms", 1)

    eventually(lambda: not any(each.open for each in sandbox.get_egress_log()))
    time.sleep(1)
    before = server.memory()
    Path(f"/proc/{server.process.pid}/clear_refs").write_text("5")  # resets the peak
    inside("dawdle")
    growth = (server.memory("VmHWM") - before) / MIB
    work = "Egress: the server's growth in 10 s of a slow reader"
    yield Row(work, f"{growth:.1f} MiB", "", growth, "MiB", 4)
