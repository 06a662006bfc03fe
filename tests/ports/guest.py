"""What runs in the sandboxes of these tests: HTTP on 8000, HTTPS on 8443 and raw TCP on 9000."""

import hashlib
import json
import socket
import socketserver
import ssl
import struct
import subprocess
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

streams = set()


class Web(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def body(self):
        if length := int(self.headers.get("content-length", 0)):
            yield self.rfile.read(length)
        while self.headers.get("transfer-encoding"):
            piece = self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2]
            if not piece:
                return
            yield piece

    def stream(self, pieces):
        streams.add(self)
        try:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            for piece in pieces:
                self.wfile.write(piece)
        finally:
            streams.discard(self)

    def one_event(self):
        yield b"data: first\n\n"
        self.rfile.read(1)

    def answer(self):
        self.close_connection = True
        if self.path == "/raw":
            self.wfile.write(b"".join(self.body()))
        elif self.path == "/echo":
            self.stream(self.body())
        elif self.path == "/events":
            self.stream(self.one_event())
        elif self.path == "/endless":
            self.stream(iter(lambda: bytes(1 << 16), None))
        elif self.path == "/deaf":
            time.sleep(600)
        elif self.path == "/upgrade" and self.headers["upgrade"] == "websocket":
            self.wfile.write(
                b"HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\nhi"
            )
            while piece := self.rfile.read1():
                self.wfile.write(piece.upper())
            self.wfile.write(b"bye")
        else:
            seen = {
                "path": self.path,
                "headers": {name.lower(): value for name, value in self.headers.items()},
                "size": sum(map(len, self.body())),
                "streams": len(streams),
            }
            reply = json.dumps(seen).encode()
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % len(reply))
            self.wfile.write(b"" if self.command == "HEAD" else reply)

    do_GET = do_HEAD = do_POST = answer


class Raw(socketserver.StreamRequestHandler):
    def handle(self):
        command = self.rfile.readline()
        if command == b"digest\n":
            self.wfile.write(hashlib.sha256(self.rfile.read()).digest())
        elif command == b"reset\n":
            self.request.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.rfile.close()
            self.request.close()
        else:
            with suppress(OSError):
                while piece := self.rfile.read1():
                    self.wfile.write(piece)


certify = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=guest"
subprocess.run(f"{certify} -keyout key.pem -out cert.pem".split(), check=True)
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain("cert.pem", "key.pem")
secure = ThreadingHTTPServer(("0.0.0.0", 8443), Web)
secure.socket = context.wrap_socket(secure.socket, server_side=True)
for server in (
    secure,
    ThreadingHTTPServer(("127.0.0.1", 8000), Web),
    ThreadingHTTPServer(("0.0.0.0", 8001), Web),
    socketserver.ThreadingTCPServer(("127.0.0.1", 9000), Raw),
):
    threading.Thread(target=server.serve_forever).start()
open("ready", "w").close()  # noqa: PTH123
threading.Event().wait()
