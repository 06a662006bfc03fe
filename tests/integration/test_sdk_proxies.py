"""Our SDK through TLS, and through real HTTP and SOCKS5 proxies."""

import os
import socket
import subprocess
from contextlib import ExitStack, suppress
from types import SimpleNamespace

import httpx
import pytest

import sandlot
from tests.harness import eventually

CONTENT = os.urandom(3 << 20)


def listens(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True


@pytest.fixture(scope="module")
def office(server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("office")
    with ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(4)]
        tls, http, https, socks = ports = [probe.getsockname()[1] for probe in probes]
    certify = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    certify += " -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    subprocess.run(certify.split(), cwd=folder, check=True, capture_output=True)
    (folder / "tinyproxy.conf").write_text(f"Port {http}\nListen 127.0.0.1\nBasicAuth me secret\n")

    def wrap(port, inner):
        listen = f"OPENSSL-LISTEN:{port},bind=127.0.0.1,fork,cert=cert.pem,key=key.pem,verify=0"
        return f"socat {listen},nodelay TCP:127.0.0.1:{inner},nodelay"

    commands = [wrap(tls, server.port), wrap(https, http), "tinyproxy -d -c tinyproxy.conf"]
    commands.append(f"microsocks -i 127.0.0.1 -p {socks} -u me -P secret")
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "start_new_session": True}
    with ExitStack() as stack:
        for command in commands:
            process = stack.enter_context(subprocess.Popen(command.split(), cwd=folder, **quiet))
            stack.callback(os.killpg, process.pid, 9)
        eventually(lambda: all(map(listens, ports)))
        proxies = {"http": http, "https": https, "socks5": socks}
        yield SimpleNamespace(
            certificate=str(folder / "cert.pem"),
            urls={"http": server.url, "https": f"https://127.0.0.1:{tls}"},
            proxies={
                name: f"{name}://me:secret@127.0.0.1:{port}" for name, port in proxies.items()
            },
        )


@pytest.fixture(params=["sandlot_sync", "sandlot_async"])
def create(request, factories, office, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", office.certificate)
    return factories[request.param]


@pytest.mark.parametrize("proxy", [None, "http", "https", "socks5"])
@pytest.mark.parametrize("scheme", ["http", "https"])
def test_commands_and_files_get_through(create, office, scheme, proxy):
    box = create(api_url=office.urls[scheme], proxy=office.proxies.get(proxy), retries=0)
    box.files.write("f", CONTENT)
    assert box.sh("cat f", text=False) == box.files.read("f", "bytes") == CONTENT
    assert box.kill()


@pytest.mark.parametrize(
    ("scheme", "proxy"), [("http", "http"), ("https", "http"), ("http", "socks5")]
)
def test_a_proxy_that_refuses_is_named_without_its_password(create, office, scheme, proxy):
    wrong = httpx.Proxy(office.proxies[proxy].replace("secret", "hunter2"))
    with pytest.raises(sandlot.SandboxException, match="proxy") as caught:
        create(api_url=office.urls[scheme], proxy=wrong, retries=0)
    assert "hunter2" not in str(caught.value)


def test_a_certificate_for_another_name_is_refused(create, office):
    with pytest.raises(
        sandlot.SandboxUnreachableException, match=r"not trusted.*\n.*SSL_CERT_FILE"
    ):
        create(api_url=office.urls["https"].replace("127.0.0.1", "localhost"))


def test_proxy_variables_apply_except_to_loopback_and_no_proxy(server, monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("http_proxy", "http://127.0.0.1:1")
    monkeypatch.setenv("no_proxy", ".inside.example")

    def proxy_for(url):
        return sandlot.ConnectionConfig(api_url=url)._api_route.proxy

    assert proxy_for("http://outside.example").port == 1
    assert proxy_for("http://a.inside.example") is proxy_for(server.url) is None
