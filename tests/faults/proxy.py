"""A TCP proxy on loopback that spoils chosen requests."""

import socket
import struct
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass


@dataclass
class Fault:
    """After `at` bytes of the request or reply: "reset", "stall", or bytes to answer with."""

    action: str | bytes
    side: str = "reply"
    at: int = 0


def answer(status, *headers):
    lines = [f"HTTP/1.1 {status} Spoiled", "content-length: 4", "connection: close", *headers]
    return "\r\n".join([*lines, "", "oops"]).encode()


class FaultyProxy:
    """Each request takes the next of `faults`, else what `otherwise` gives, which may be None."""

    def __init__(self, port, address=("127.0.0.1", 0)):
        self.faults = deque()
        self.otherwise = lambda: None
        self.requests = []  # the first bytes of each
        self.spoiled = 0
        self.withheld = []  # what stalled requests have not delivered
        self.port = port
        self._sockets = []
        self._listener = socket.create_server(address)
        self.url = "http://{}:{}".format(*self._listener.getsockname())
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        for each in (self._listener, *self._sockets):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()

    def deliver_late(self):
        """Sends on the requests that stalled, and waits for each answer."""
        for request in self.withheld:
            with socket.create_connection(("127.0.0.1", self.port), 10) as server:
                server.sendall(request)
                assert server.recv(100).startswith(b"HTTP/1.1")

    def _accept(self):
        with suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                try:
                    server = socket.create_connection(("127.0.0.1", self.port))
                except ConnectionRefusedError:
                    client.close()
                    continue
                self._sockets += client, server
                _Pipe(self, client, server)

    def next_fault(self, request):
        self.requests.append(request[:200])
        return self.faults.popleft() if self.faults else self.otherwise()


class _Pipe:
    def __init__(self, proxy, client, server):
        self._proxy, self._client, self._server = proxy, client, server
        self._fault, self._counts, self._stalled = None, {}, False
        for each in (client, server):
            each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for ends in (("request", client, server), ("reply", server, client)):
            threading.Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, side, source, target):
        with suppress(OSError):
            while (data := source.recv(1 << 16)) and not self._stalled:
                if side == "request" and self._counts.get("reply", 1):
                    self._fault = self._proxy.next_fault(data)
                    self._counts = {"request": 0, "reply": 0}
                fault, before = self._fault, self._counts.get(side, 0)
                self._counts[side] = before + len(data)
                if fault and fault.side == side and before + len(data) > fault.at:
                    target.sendall(data[: fault.at - before])
                    self._spoil(fault, data)
                    break
                target.sendall(data)
        if not self._stalled:
            for each in (self._client, self._server):
                with suppress(OSError):
                    each.shutdown(socket.SHUT_RDWR)

    def _spoil(self, fault, data):
        self._proxy.spoiled += 1
        if fault.action == "stall":
            self._stalled = True
            if (fault.side, fault.at) == ("request", 0):
                self._proxy.withheld.append(data)
        elif fault.action == "reset":
            self._client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self._client.shutdown(socket.SHUT_RD)  # wakes the other thread, and sends nothing
            self._client.close()
        else:
            self._client.sendall(fault.action)
