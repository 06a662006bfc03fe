"""A small internet, in two net namespaces that have no way out.

The server runs in `near`. The hosts that guests reach are in `far`, across a veth.
"""

import http.server
import os
import socket
import socketserver
import ssl
import subprocess
import threading
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

import dns.message
import dns.rcode
import dns.rrset

from sandlot.server.egress.authority import Authority
from sandlot.server.folder import DataFolder
from sandlot.server.runtime import linux
from tests import harness

HOST, HOST_SECONDARY = "198.18.0.1", "198.18.0.2"
RESOLVER, OTHER_RESOLVER, PROXY = "198.18.0.53", "198.18.0.54", "198.18.0.80"
SITE, OTHER, PRIVATE, LINK_LOCAL = "198.18.0.10", "198.18.0.11", "10.99.0.5", "169.254.77.5"
FAR = (RESOLVER, OTHER_RESOLVER, PROXY, SITE, OTHER, PRIVATE, LINK_LOCAL)
ECHO, SOURCE, SINK = 7, 19, 9
NAMES = {
    "site.test": SITE,
    "api.site.test": SITE,
    "deep.api.site.test": SITE,
    "bad-certificate.test": SITE,
    "other.test": OTHER,
    "proxy.test": PROXY,
    "private.site.test": PRIVATE,
    "host.site.test": HOST,
    "mixed.test": f"{SITE} {HOST}",
}
ONLY_FOR_PROXIES = "hidden.test"


@dataclass
class Seen:
    address: str
    peer: str
    path: str
    headers: object
    body: bytes


def _authority(folder):
    with DataFolder(folder).lock():
        return Authority(DataFolder(folder))


@contextmanager
def inside(namespace):
    """Moves this thread, and so the sockets and processes that it makes."""
    before = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
    linux.setns(namespace, linux.CLONE_NEWNET)
    try:
        yield
    finally:
        linux.setns(before, linux.CLONE_NEWNET)
        os.close(before)


def _ip(*lines):
    subprocess.run(["/sbin/ip", "-batch", "-"], input="\n".join(lines), text=True, check=True)


class _Tcp(socketserver.ThreadingTCPServer):
    daemon_threads = allow_reuse_address = True
    request_queue_size = 512

    def handle_error(self, request, client_address):
        pass  # tests cut connections on purpose


class World(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.requests, self.queries, self.connections = [], [], []
        self.authority = _authority(folder / "trusted")
        self._stranger = _authority(folder / "untrusted")
        (folder / "ca.pem").write_bytes(self.authority.certificate)
        (folder / "resolv.conf").write_text(f"nameserver {RESOLVER}\n")
        (folder / "hosts").write_text(f"{OTHER} {ONLY_FOR_PROXIES}\n")

    def __enter__(self):
        self.near, self.far = self._namespace(), self._namespace()
        with inside(self.near):
            _ip(
                f"link add out type veth peer name in netns /proc/{os.getpid()}/fd/{self.far}",
                *(f"addr add {each}/24 dev out" for each in (HOST, HOST_SECONDARY)),
                *("link set lo up", "link set out up"),
                *(f"route add {each} dev out" for each in (PRIVATE, LINK_LOCAL)),
            )
        with inside(self.far):
            _ip(*(f"addr add {each}/24 dev in" for each in FAR), "link set lo up", "link set in up")
            for address in (RESOLVER, OTHER_RESOLVER):
                self._serve(socketserver.UDPServer((address, 53), self._datagram_query))
                self.listen(53, self._stream_query, address)
            self.listen(80, self._web)
            self.listen(443, self._secure_web)
            for port, handler in {ECHO: _echo, SOURCE: _source, SINK: _sink}.items():
                self.listen(port, handler)
        return self

    def _namespace(self):
        with open("/proc/thread-self/ns/net") as own, inside(own.fileno()):  # noqa: PTH123
            linux.unshare(linux.CLONE_NEWNET)
            namespace = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
        self.callback(os.close, namespace)
        return namespace

    def _serve(self, server):
        self.enter_context(server)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        self.callback(server.shutdown)

    def listen(self, port, handler, address=""):
        """In the namespace that this thread is in."""

        def noting(connection, peer, _server):
            self.connections.append(connection.getsockname())
            handler(connection, peer)

        self._serve(_Tcp((address, port), noting))

    def _with_files(self, *names):
        mounts = "".join(f'mount --bind "{self.folder}/{each}" /etc/{each} && ' for each in names)
        return ("unshare", "--mount", "sh", "-c", mounts + 'exec "$@"', "-")

    def run_far(self, command, port):
        """Starts a proxy, which knows one name more than the server does."""
        prefix = self._with_files("resolv.conf", "hosts")
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with inside(self.far):
            process = subprocess.Popen(
                [*prefix, *command.split()], cwd=self.folder, start_new_session=True, **quiet
            )
            self.enter_context(process)
            self.callback(os.killpg, process.pid, 9)

            def listening():
                with suppress(OSError), socket.create_connection((PROXY, port)):
                    return True

            harness.eventually(listening)

    @contextmanager
    def server(self, **settings):
        """Use it from inside `near`."""
        data_dir = self.folder / f"data-{os.urandom(4).hex()}"
        trust = {"SSL_CERT_FILE": str(self.folder / "ca.pem"), "SSL_CERT_DIR": os.devnull}
        command = (*self._with_files("resolv.conf"), *harness.SANDLOT)
        with harness.running_server(
            data_dir, command=command, environment=trust, **settings
        ) as server:
            yield server

    def _answer(self, data, resolver):
        query = dns.message.from_wire(data)
        reply, (question,) = dns.message.make_response(query), query.question
        name = question.name.to_text().rstrip(".")
        self.queries.append((name, resolver))
        values = {"A": NAMES.get(name, "").split(), "TXT": [f'"{n}{"x" * 200}"' for n in range(8)]}
        if name not in NAMES:
            reply.set_rcode(dns.rcode.NXDOMAIN)
        elif found := values.get(question.rdtype.name):
            reply.answer.append(
                dns.rrset.from_text_list(question.name, 60, "IN", question.rdtype, found)
            )
        return reply

    def _datagram_query(self, request, peer, server):
        data, endpoint = request
        reply = self._answer(data, server.server_address[0])
        endpoint.sendto(reply.to_wire(max_size=512, prefer_truncation=True), peer)

    def _stream_query(self, connection, peer):
        reply = self._answer(connection.recv(4096)[2:], connection.getsockname()[0])
        connection.sendall(reply.to_wire(max_size=65535, prepend_length=True))

    def _secure_web(self, connection, peer):
        def choose(secured, name, _context):
            authority = self._stranger if name == "bad-certificate.test" else self.authority
            secured.context = authority.impersonating(name or "site.test")

        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.sni_callback = choose
        with context.wrap_socket(connection, server_side=True) as secured:
            self._web(secured, peer)

    def _web(self, connection, peer):
        _Page(connection, peer, self)


class _Page(http.server.BaseHTTPRequestHandler):
    """Says which address it is. It also serves `/to/URL`, `/status/CODE` and `/upgrade`."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        address = self.connection.getsockname()[0]
        self.server.requests.append(
            Seen(address, self.client_address[0], self.path, self.headers, body)
        )
        if self.path == "/upgrade":
            self.wfile.write(
                b"HTTP/1.1 101 Go\r\nupgrade: echo\r\nconnection: upgrade\r\n\r\nhello "
            )
            self.wfile.write(self.rfile.readline())
            self.close_connection = True
            return
        status = int(self.path.partition("/status/")[2] or 200)
        self.send_response(302 if self.path.startswith("/to/") else status)
        self.send_header("location", self.path.removeprefix("/to/"))
        self.send_header("content-length", len(address))
        self.end_headers()
        self.wfile.write(address.encode())
        self.close_connection |= self.path == "/then-hang-up"

    do_POST = do_GET

    def log_message(self, *arguments):
        pass


def _echo(connection, peer):
    """It speaks first, and goes on after the other side has finished."""
    connection.sendall(b"hello ")
    while data := connection.recv(1 << 16):
        connection.sendall(data)
    connection.sendall(b" goodbye")


def _source(connection, peer):
    block = bytes(1 << 20)
    while True:
        connection.sendall(block)


def _sink(connection, peer):
    buffer = bytearray(1 << 20)
    while connection.recv_into(buffer):
        pass
