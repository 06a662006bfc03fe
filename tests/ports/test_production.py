"""A domain, a public URL, and TLS: the server's own, or that of nginx as the docs set it up."""

import re
import shutil
import socket
import ssl
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import pytest

import sandlot
from sandlot._local import SetupError
from sandlot.server import settings
from sandlot.server.api import tls
from sandlot.server.proxy.site import Site
from tests.harness import REPO, eventually
from tests.ports.support import free_ports, listens, read_until, serving
from tests.ports.test_forward import assert_carries

DOMAIN = "sandboxes.test"


@pytest.fixture
def certificate(tmp_path, monkeypatch):
    certify = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    certify += f" -addext subjectAltName=IP:127.0.0.1,IP:127.0.0.2,DNS:*.{DOMAIN}"
    certify += " -keyout key.pem -out cert.pem"
    subprocess.run(certify.split(), cwd=tmp_path, check=True, capture_output=True)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert.pem"))
    return {"tls_cert": tmp_path / "cert.pem", "tls_key": tmp_path / "key.pem"}


def assert_all_works(server, host, port):
    origin, trust = f"https://{host}:{port}", ssl.create_default_context()
    with serving(server, allow_public_traffic=False) as local:
        name = f"8000-{local.sandbox_id}.{DOMAIN}"
        link = urlsplit(local.get_url(8000))
        assert (link.scheme, link.netloc) == ("https", f"{name}:{port}")

        web = httpx.Client(base_url=origin, verify=trust, trust_env=False)
        cookie = web.get(f"/?{link.query}", headers={"Host": link.netloc}).headers["set-cookie"]
        assert "; Secure" in cookie
        headers = {"Host": link.netloc, "Cookie": cookie.partition(";")[0]}
        assert web.get("/", headers=headers).json()["headers"]["x-forwarded-proto"] == "https"

        headers |= {"Connection": "Upgrade", "Upgrade": "websocket"}
        head = "\r\n".join(["GET /upgrade HTTP/1.1", *map(": ".join, headers.items()), "", ""])
        with trust.wrap_socket(
            socket.create_connection((host, port), 10), server_hostname=name
        ) as up:
            up.sendall(head.encode())
            read_until(up, b"\r\n\r\nhi")
            up.sendall(b"there")
            read_until(up, b"THERE")

        assert local.download_url("ready").startswith(f"{origin}/files?")
        assert web.get(local.download_url("ready")).status_code == 200
        remote = sandlot.Sandbox.connect(local.sandbox_id, api_url=origin, api_key=server.key)
        assert remote.commands.run("echo hi").stdout == "hi\n"
        with remote.forward(9000) as forward:
            assert_carries(forward.port)
        web.close()


def test_with_its_own_tls_nothing_else_is_on_host(start_server, certificate):
    port, grpc_port = free_ports(2)
    addresses = {"host": "127.0.0.2", "tls_port": port, "grpc_port": grpc_port}
    public_url = f"https://127.0.0.2:{port}"
    server = start_server(domain=DOMAIN, public_url=public_url, **addresses, **certificate)
    assert server.env["SANDLOT_URL"] == f"http://127.0.0.1:{server.port}"
    assert listens(grpc_port)
    assert not listens(server.port, "127.0.0.2")
    assert not listens(grpc_port, "127.0.0.2")
    assert_all_works(server, "127.0.0.2", port)


def test_behind_nginx(start_server, certificate, tmp_path):
    [port] = free_ports(1)
    server = start_server(domain=DOMAIN, public_url=f"https://127.0.0.1:{port}")
    [site] = re.findall(r"```\n(server \{.*?)```", (REPO / "docs/ports.md").read_text(), re.DOTALL)
    site = site.replace("443", f"127.0.0.1:{port}").replace(":8700", f":{server.port}")
    site = site.replace("/etc/sandlot", str(tmp_path))
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    folders = "".join(f"{kind}_temp_path {tmp_path};" for kind in kinds)
    (tmp_path / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {tmp_path}/pid; events {{}}"
        f"http {{ access_log off; {folders} {site} }}"
    )
    program = (
        shutil.which("nginx", path=f"{sys.prefix}/nginx/usr/sbin") or "nginx"
    )  # see scripts/test
    with subprocess.Popen([program, "-e", "stderr", "-c", tmp_path / "nginx.conf"]) as nginx:
        try:
            eventually(lambda: listens(port))
            assert_all_works(server, "127.0.0.1", port)
        finally:
            nginx.kill()


@pytest.mark.parametrize(
    ("given", "tls_port", "origin"),
    [
        ({"domain": "A.test"}, None, "http://a.test:8700"),
        ({"domain": "a.test"}, 443, "https://a.test"),
        ({"domain": "a.test:9"}, 443, "https://a.test:9"),
        ({"domain": "a.test", "public_url": "https://api.test/"}, None, "https://a.test"),
    ],
)
def test_previews_take_the_scheme_and_port_that_outsiders_use(given, tls_port, origin):
    site = Site.of(settings.load(Path("/dev/null"), **given), 8700, tls_port, None)
    assert f"{site.preview_scheme}://{site.domain}" == origin


@pytest.mark.parametrize(
    "given",
    [
        {"domain": "https://a.test"},
        {"domain": "*.a.test"},
        {"domain": "127.0.0.1"},
        {"public_url": "a.test"},
        {"public_url": "https://a.test/path"},
        {"public_url": "https://a.test:99999"},
        {"tls_key": "key.pem"},
    ],
)
def test_a_bad_setting_is_named(given):
    with pytest.raises(SetupError, match=next(iter(given))):
        settings.load(Path("/dev/null"), **given)


def test_a_certificate_without_its_key_is_explained(certificate):
    with pytest.raises(SetupError, match="cannot use the certificate"):
        tls.context(certificate["tls_cert"], None)
