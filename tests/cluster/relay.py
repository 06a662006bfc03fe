"""A network between a node and one of its services, which a test can cut."""

import socket
import threading
from contextlib import suppress


class Relay:
    def __init__(self, port):
        self._target = "127.0.0.1", port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._open, self._is_cut = set(), False
        self._trap = None

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.cut()
        _end(self._listener)
        self._listener.close()

    def cut(self):
        self._is_cut = True
        _end(*self._open)

    def mend(self):
        self._is_cut = False

    def break_at(self, words, delivered, for_good=False):
        """Once. The client that next sends these words gets no answer."""
        self._trap = words, delivered, for_good

    @property
    def is_armed(self):
        return self._trap is not None

    def _accept(self):
        with suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                threading.Thread(target=self._carry, args=(client,), daemon=True).start()

    def _carry(self, client):
        with suppress(OSError), client, socket.create_connection(self._target) as server:
            for each in (client, server):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._open.add(client)
            if not self._is_cut:
                answers = threading.Thread(target=_copy, args=(server, client), daemon=True)
                answers.start()
                self._ask(client, server)
                _end(server)
                answers.join()
        self._open.discard(client)

    def _ask(self, client, server):
        with suppress(OSError):
            while data := client.recv(1 << 20):
                if (trap := self._trap) and trap[0] in data:
                    self._trap = None
                    self.cut() if trap[2] else _end(client)
                    return server.sendall(data) if trap[1] else None
                server.sendall(data)
        return None


def _copy(source, target):
    with suppress(OSError):
        while data := source.recv(1 << 20):
            target.sendall(data)
    _end(target)


def _end(*sockets):
    for each in sockets:
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
