"""Debian's docker-registry on loopback, and small servers to stand beside it or before it."""

import base64
import json
import re
import ssl
import subprocess
import threading
import time
import uuid
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import httpx
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, utils

from tests.harness import eventually
from tests.templates import images

USERNAME, PASSWORD = "reader", "open sesame"
_BCRYPTED = "$2b$04$15SnIP7wfRGraSr97y1n/OEE5qs5QpiSGGtnswIC0eVVY4cin7dlK"
_ISSUER = _SERVICE = "tests"
_HOP_BY_HOP = ("host", "connection", "content-length", "transfer-encoding")


def basic(username=USERNAME, password=PASSWORD):
    return "Basic " + base64.b64encode(f"{username}:{password}".encode()).decode()


def certify(folder):
    """Makes cert.pem and key.pem, for 127.0.0.1."""
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    command += " -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return folder


class Registry:
    def __init__(self, address, storage):
        self.address = address
        self.storage = storage
        self.client = httpx.Client(base_url=f"http://{address}", trust_env=False, timeout=120)

    def push(self, name, top):
        """Needs a registry without authentication. Returns the image's full name."""
        repository, _, tag = name.partition(":")
        for blob in top.walk():
            if blob.media_type in (images.INDEX, images.MANIFEST, images.DOCKER_MANIFEST):
                label = (tag or "latest") if blob is top else blob.digest
                url, headers = (
                    f"/v2/{repository}/manifests/{label}",
                    {"content-type": blob.media_type},
                )
            else:
                upload = self.client.post(f"/v2/{repository}/blobs/uploads/").raise_for_status()
                url, headers = f"{upload.headers['location']}&digest={blob.digest}", {}
            answer = self.client.put(url, content=blob.raw, headers=headers)
            assert answer.status_code == 201, answer.text
        return f"{self.address}/{name}"

    def stored(self, blob):
        name = blob.digest.removeprefix("sha256:")
        return self.storage / f"docker/registry/v2/blobs/sha256/{name[:2]}/{name}/data"


@contextmanager
def running_registry(folder, auth=None):
    """Those that share a folder serve the same images."""
    own = folder / uuid.uuid4().hex
    own.mkdir(parents=True)
    settings = {
        "version": "0.1",
        "log": {"accesslog": {"disabled": True}},
        "storage": {"filesystem": {"rootdirectory": str(folder / "storage")}},
        "http": {"addr": "127.0.0.1:0", "relativeurls": True},
    }
    (own / "config.yml").write_text(json.dumps(settings | ({"auth": auth} if auth else {})))
    command = [images.TOOLS / "usr/bin/docker-registry", "serve", own / "config.yml"]
    with (
        (own / "log").open("w") as log,
        subprocess.Popen(command, stdout=log, stderr=log) as process,
    ):

        def address():
            assert process.poll() is None, (own / "log").read_text()
            return re.search(r"listening on ([\d.:]+)", (own / "log").read_text())

        try:
            registry = Registry(eventually(address)[1], folder / "storage")
            with registry.client:
                yield registry
        finally:
            process.kill()


def by_password(folder):
    (folder / "htpasswd").write_text(f"{USERNAME}:{_BCRYPTED}\n")
    return {"htpasswd": {"realm": "tests", "path": str(folder / "htpasswd")}}


def by_token(realm, keys):
    bundle = str(keys / "cert.pem")
    token = {"realm": realm, "service": _SERVICE, "issuer": _ISSUER, "rootcertbundle": bundle}
    return {"token": token}


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    headers: dict
    body: bytes


@dataclass
class Answer:
    status: int = 200
    body: bytes = b""
    headers: dict = field(default_factory=dict)
    cut_at: int | None = None  # hang up after this many bytes of the body
    hold: threading.Event | None = None  # before hanging up


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        body = self.rfile.read(int(headers.get("content-length", 0)))
        self.server.requests.append(request := Request(self.command, self.path, headers, body))
        answer = self.server.answer(request)
        self.send_response(answer.status)
        for name, value in ({"content-length": len(answer.body)} | answer.headers).items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(answer.body[: answer.cut_at])
        if answer.hold:
            answer.hold.wait(30)

    do_POST = do_GET

    def handle(self):
        with suppress(OSError):
            if self.server.tls or self.rfile.peek(1)[:1] != b"\x16":  # a TLS handshake
                super().handle()

    def log_message(self, *_):
        pass


@contextmanager
def serving(answer, keys=None, host="127.0.0.1"):
    """`answer` makes an Answer of each Request. With `keys`, it speaks TLS."""
    with ThreadingHTTPServer((host, 0), _Handler) as server:
        server.answer, server.requests, server.tls = answer, [], bool(keys)
        server.address = f"{host}:{server.server_port}"
        server.url = f"{'https' if keys else 'http'}://{server.address}"
        if keys:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(keys / "cert.pem", keys / "key.pem")
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()


def relay(registry, request):
    """What the registry answers."""
    headers = {name: value for name, value in request.headers.items() if name not in _HOP_BY_HOP}
    answer = registry.client.get(request.path, headers=headers)
    kept = {name: value for name, value in answer.headers.items() if name not in _HOP_BY_HOP}
    return Answer(answer.status_code, answer.content, kept)


def _unpadded(raw):
    return base64.urlsafe_b64encode(raw).rstrip(b"=")


def _token(keys, claims):
    certificate = "".join((keys / "cert.pem").read_text().splitlines()[1:-1])
    head = {"typ": "JWT", "alg": "ES256", "x5c": [certificate]}
    signed = b".".join(_unpadded(json.dumps(part).encode()) for part in (head, claims))
    key = serialization.load_pem_private_key((keys / "key.pem").read_bytes(), None)
    r, s = utils.decode_dss_signature(key.sign(signed, ec.ECDSA(hashes.SHA256())))
    return (signed + b"." + _unpadded(r.to_bytes(32) + s.to_bytes(32))).decode()


def issue_token(keys, request, seconds=300):
    """Anybody may pull from beneath public/."""
    login, query = request.headers.get("authorization"), parse_qs(urlsplit(request.path).query)
    if login not in (None, basic()):
        return Answer(401)
    _, name, actions = query["scope"][0].split(":")
    granted = actions.split(",") if login or name.startswith("public/") else []
    now = int(time.time())
    claims = {"iss": _ISSUER, "aud": query["service"][0], "nbf": now - 3600, "exp": now + seconds}
    claims["access"] = [{"type": "repository", "name": name, "actions": granted}]
    return Answer(body=json.dumps({"token": _token(keys, claims)}).encode())
