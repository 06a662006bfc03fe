"""envd's protocol by hand, for what the SDKs cannot send or do not show."""

import base64
import json
import socket
import struct
from contextlib import contextmanager

STREAM = {"Content-Type": "application/connect+json"}
OCTETS = {"Content-Type": "application/octet-stream"}
_ENVELOPE = struct.Struct(">BI")


def frame(message, flags=0):
    body = message if isinstance(message, bytes) else json.dumps(message).encode()
    return _ENVELOPE.pack(flags, len(body)) + body


def messages(chunks):
    """Each message of a streamed reply. The last is the end frame's, and must be there."""
    held = b""
    for chunk in chunks:
        held += chunk
        while len(held) >= _ENVELOPE.size:
            flags, size = _ENVELOPE.unpack_from(held)
            if len(held) < (end := _ENVELOPE.size + size):
                break
            message, held = json.loads(held[_ENVELOPE.size : end]), held[end:]
            yield message
            if flags == 2:
                return
    raise AssertionError("the stream has no end frame")


def output(events, stream="stdout"):
    encoded = (event.get("event", {}).get("data", {}).get(stream, "") for event in events)
    return b"".join(map(base64.b64decode, encoded))


def shell(command, **fields):
    """A request for Start."""
    return {"process": {"cmd": "/bin/sh", "args": ["-c", command]}, **fields}


def route(method):
    service = "filesystem.Filesystem" if method in _FILESYSTEM else "process.Process"
    return f"/{service}/{method}"


_FILESYSTEM = {
    *("Stat", "MakeDir", "Move", "ListDir", "Remove"),
    *("WatchDir", "CreateWatcher", "GetWatcherEvents", "RemoveWatcher"),
}


class Envd:
    def __init__(self, server, sandbox_id):
        self.http = server.envd(sandbox_id)
        self._port = server.port

    def call(self, method, headers=None, **request):
        headers = {"Content-Type": "application/json"} | (headers or {})
        return self.http.post(route(method), content=json.dumps(request), headers=headers)

    @contextmanager
    def stream(self, method, request, headers=None):
        headers = STREAM | (headers or {})
        with self.http.stream(
            "POST", route(method), content=frame(request), headers=headers
        ) as reply:
            assert reply.status_code == 200, reply.read()
            yield messages(reply.iter_bytes())

    def collect(self, method, request, headers=None):
        with self.stream(method, request, headers) as events:
            return list(events)

    def get(self, path, headers=None):
        return self.http.get("/files", params={"path": path}, headers=headers)

    def put(self, path, content, headers=None):
        headers = OCTETS | (headers or {})
        return self.http.post("/files", params={"path": path}, content=content, headers=headers)

    def begin_post(self, target, headers, length):
        """Sends a request's head. The caller sends as much of the body as it likes."""
        headers = {"Host": "localhost", **self.http.headers, **headers, "Content-Length": length}
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        connection = socket.create_connection(("127.0.0.1", self._port), timeout=30)
        connection.sendall(f"POST {target} HTTP/1.1\r\n{lines}\r\n".encode())
        return connection
