import socket
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import sandlot


@contextmanager
def serving(server, **network):
    """A sandbox that runs guest.py."""
    options = {"api_url": server.url, "api_key": server.key}
    with sandlot.Sandbox.create(network=network or None, **options) as sandbox:
        sandbox.files.write("guest.py", Path(__file__).with_name("guest.py").read_text())
        sandbox.commands.run("python3 guest.py &>log & until [ -e ready ]; do sleep 0.02; done")
        yield sandbox


def visitor(server, sandbox, port=8000, headers=None):
    return server.client({"Host": sandbox.get_host(port), **(headers or {})})


def visit(server, url, headers=None):
    """As a browser would, which knows that every *.localhost is this machine."""
    parts = urlsplit(url)
    with server.client({"Host": parts.netloc, **(headers or {})}) as client:
        return client.get(server.url + url.partition(parts.netloc)[2])


def begin(server, sandbox, line, *headers, then=b""):
    """A bare connection, on which a request's head has been sent."""
    connection = socket.create_connection(("127.0.0.1", server.port), timeout=10)
    lines = [f"{line} HTTP/1.1", f"Host: {sandbox.get_host(8000)}", *headers, "", ""]
    connection.sendall("\r\n".join(lines).encode() + then)
    return connection


def read_until(connection, mark):
    data = b""
    while mark not in data:
        piece = connection.recv(1 << 16)
        assert piece, data
        data += piece
    return data


def read_rest(connection):
    with connection.makefile("rb") as reader:
        return reader.read()


def fill(connection, piece):
    """Sends until the other side stops taking it, and returns how much it took."""
    sent = 0
    connection.settimeout(0.5)
    try:
        while sent < 1 << 30:
            connection.sendall(piece)
            sent += len(piece)
    except TimeoutError:
        pass
    return sent


def free_ports(count):
    with ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [probe.getsockname()[1] for probe in probes]


def listens(port, host="127.0.0.1"):
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == 0
