"""No route opens without its credential, and a credential opens only what it is for."""

import re
import sqlite3
import stat
from urllib.parse import parse_qsl, urlsplit

import pytest

from sandlot._gen.filesystem_connect import Filesystem
from sandlot._gen.process_connect import Process

ENVD_ROUTES = [
    *(
        ("POST", f"/{service.type_name}/{method.name}")
        for service in (Process.desc(), Filesystem.desc())
        for method in service.methods
    ),
    ("GET", "/files?path=/etc/hostname"),
    ("HEAD", "/files?path=/etc/hostname"),
    ("POST", "/files?path=/tmp/planted"),
    ("GET", "/envs"),
    ("GET", "/metrics"),
    ("GET", "/init"),
]


def control_routes(server, sandbox_id):
    paths = server.api.get("/sandlot/v1/openapi.json").json()["paths"]
    assert len(paths) > 10
    documented = [
        (method.upper(), re.sub("{.*?}", sandbox_id, path))
        for path in paths
        for method in paths[path]
    ]
    others = [
        "/nowhere",
        "/sandlot/v1/openapi.json",
        "/templates",
        "/files?path=/etc/hostname",
        "/health/",
    ]
    return documented + [("GET", path) for path in others]


def opened(client, routes):
    return [route for route in routes if client.request(*route, json={}).status_code != 401]


def test_no_control_route_opens_without_the_api_key(server, sandbox):
    routes = control_routes(server, sandbox.sandbox_id)
    token = server.envd_headers(sandbox.sandbox_id)["X-Access-Token"]
    for headers in (
        {},
        {"X-API-Key": ""},
        {"X-API-Key": "e2b_" + "0" * 40},
        {"X-API-Key": server.key[:-1]},
        {"X-API-Key": token, "X-Access-Token": token},
    ):
        assert opened(server.client(headers), routes) == []
    assert sandbox.is_running()


@pytest.mark.parametrize("by_host", [False, True])
def test_no_sandbox_route_opens_without_that_sandboxes_token(server, create, by_host):
    sandbox, other = create(), create()
    address = server.envd_headers(sandbox.sandbox_id)
    own = {"X-Access-Token": address.pop("X-Access-Token")}
    if by_host:
        address = {"Host": sandbox.get_host(49983)}
    for credential in (
        {},
        {"X-Access-Token": ""},
        {"X-Access-Token": server.envd_headers(other.sandbox_id)["X-Access-Token"]},
        {"X-Access-Token": sandbox.traffic_access_token},
        {"X-Access-Token": server.key, "X-API-Key": server.key},
    ):
        assert opened(server.client(address | credential), ENVD_ROUTES) == []
    assert opened(server.client(address | own), ENVD_ROUTES) == ENVD_ROUTES


def test_a_token_that_names_another_sandbox_opens_nothing(server, create):
    sandbox, other = create(), create()
    token = server.envd_headers(sandbox.sandbox_id)["X-Access-Token"]
    forged = token.replace(sandbox.sandbox_id, other.sandbox_id)
    assert opened(server.client({"X-Access-Token": forged}), ENVD_ROUTES) == []
    assert server.client({"X-Access-Token": token}).get("/files?path=/etc/hostname").is_success


def test_a_signature_opens_one_operation_on_one_path_of_one_sandbox(server, create):
    sandbox, other = create(), create()
    sandbox.files.write("a", "mine")
    other.files.write("a", "theirs")
    url = sandbox.download_url("a", "user", use_signature_expiration=60)
    query, anyone = dict(parse_qsl(urlsplit(url).query)), server.client()
    assert anyone.get(url).text == "mine"

    later = str(int(query["signature_expiration"]) + 1)
    for change in (
        {"path": "b"},
        {"username": "root"},
        {"signature_expiration": later},
        {"signature": ""},
    ):
        assert anyone.get("/files", params=query | change).status_code == 401
    assert anyone.get(f"{url}&path=/etc/shadow").status_code == 401
    assert anyone.post(url, files={"file": ("a", "overwritten")}).status_code == 401
    assert anyone.get(url, headers={"Host": other.get_host(49983)}).status_code == 401
    assert (
        anyone.get("/envs", params=query, headers={"Host": sandbox.get_host(49983)}).status_code
        == 401
    )
    assert anyone.get(sandbox.download_url("a", use_signature_expiration=-5)).status_code == 401
    sandbox.kill()
    assert anyone.get(url).status_code == 401


def test_a_guests_html_is_inert_on_the_apis_origin(server, sandbox):
    sandbox.files.write("page.html", "<script>alert(1)</script>")
    headers = server.client().get(sandbox.download_url("page.html")).headers
    assert headers["content-security-policy"] == "sandbox"
    assert headers["x-content-type-options"] == "nosniff"


def test_keys_and_tokens_are_in_neither_the_database_nor_the_log(server, sandbox):
    server.client().get(sandbox.download_url("/etc/hostname")).raise_for_status()
    with sqlite3.connect(server.data_dir / "state/sandlot.db") as database:
        stored = "\n".join(database.iterdump()) + server.log.read_text()
    assert sandbox.sandbox_id in stored
    token = server.envd_headers(sandbox.sandbox_id)["X-Access-Token"]
    master = (server.data_dir / "state/master-key").read_bytes().hex()
    for secret in (server.key, token, sandbox.traffic_access_token, master, "signature="):
        assert secret not in stored


def test_other_users_of_the_host_can_read_only_the_url(server):
    shared = stat.S_IRWXG | stat.S_IRWXO
    assert [path.name for path in server.data_dir.iterdir() if path.stat().st_mode & shared] == [
        "url"
    ]
