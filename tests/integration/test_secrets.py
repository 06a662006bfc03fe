"""Secrets' routes, through E2B's SDK and ours. No request leaves a sandbox here."""

import errno
import json
import logging
import os
import re
import uuid

import e2b
import pytest
from anyio.from_thread import start_blocking_portal

import sandlot
from tests.integration import either
from tests.integration.flavours import FLAVOURS, _Blocking

VALUE = "value-that-must-never-be-shown"


@pytest.fixture(params=FLAVOURS)
def secrets(request, server):
    sdk = FLAVOURS[request.param].sdk
    with start_blocking_portal() as portal:
        yield _Blocking(sdk.AsyncSecret, portal) if "async" in request.param else sdk.Secret


@pytest.fixture
def name(server):
    """The start of names whose secrets are removed after the test."""
    yield (name := f"test-{uuid.uuid4().hex[:8]}")
    for each in server.api.get("/secrets").json():
        if each["name"].startswith(name):
            server.api.delete(f"/secrets/{each['name']}")


def test_a_secret_is_created_updated_and_destroyed(secrets, name):
    made = secrets.create(name.upper(), VALUE, {"for": "tests"})
    assert (made.name, made.version, made.metadata) == (name, 1, {"for": "tests"})
    assert secrets.fill(made) == secrets.fill(name) == f"${{e2b.secrets.{name}}}"
    assert secrets.get_info(made.secret_id) == secrets.get_info(name.upper()) == made
    assert secrets.get_info(name, include_placeholder=False).placeholder is None

    second = secrets.update(name, VALUE + "2")
    assert (second.version, second.metadata, second.placeholder) == (2, made.metadata, None)
    assert second.created_at == made.created_at < second.updated_at
    assert secrets.fill(second) == made.placeholder
    assert secrets.update(made.secret_id, VALUE, {}).metadata == {}
    assert VALUE not in repr([made, second])

    assert (secrets.exists(name), secrets.destroy(name)) == (True, True)
    assert (secrets.exists(name), secrets.destroy(name)) == (False, False)
    for call in (lambda: secrets.get_info(name), lambda: secrets.update(name, VALUE)):
        with pytest.raises(either.SecretNotFoundException):
            call()


def test_a_randomized_placeholder_lasts_as_long_as_its_secret(secrets, name):
    made = secrets.create(name, VALUE, randomized_placeholder=True)
    assert re.fullmatch(r"\$\{e2b\.secrets\.v2\.[0-9a-f]{52}\}", secrets.fill(made))
    with pytest.raises(either.InvalidArgumentException):
        secrets.fill(secrets.update(name, "other"))
    assert secrets.get_info(name).placeholder == made.placeholder
    secrets.destroy(name)
    assert secrets.create(name, VALUE, randomized_placeholder=True).placeholder != made.placeholder


def test_secrets_are_listed_by_name_a_page_at_a_time(secrets, name):
    for suffix in "cab":
        secrets.create(name + suffix, VALUE)
    pages, found = secrets.list(limit=2), []
    while pages.has_next:
        found.append([each.name.removeprefix(name) for each in pages.next_items()])
    assert found == [["a", "b"], ["c"]]
    assert [each.name for each in secrets.list(1, name + "a").next_items()] == [name + "b"]
    with pytest.raises(either.SecretException):
        secrets.list(limit=101).next_items()


def test_what_is_beyond_a_limit_is_a_secret_exception_without_the_value(secrets, name):
    secrets.create(name, "x" * 65536, {f"{n:02}": "v" * 254 for n in range(32)})
    secrets.create(name.ljust(128, "x"), VALUE)
    bad_content = [
        ("",),
        (VALUE.ljust(65537),),
        (VALUE, {str(n): "" for n in range(33)}),
        (VALUE, {"k" * 129: ""}),
        (VALUE, {"k": "v" * 1025}),
        (VALUE, {str(n): "v" * 1024 for n in range(8)}),
    ]
    bad_names = [name, "", "a b", "é", "\N{KELVIN SIGN}", "SEC_a", name.ljust(129, "x")]
    for call, *arguments in [
        *((secrets.create, each, VALUE) for each in bad_names),
        *((secrets.create, name + "new", *each) for each in bad_content),
        *((secrets.update, name, *each) for each in bad_content),
    ]:
        with pytest.raises(either.SecretException) as refusal:
            call(*arguments)
        assert VALUE not in f"{refusal.value} {refusal.value!r}"
    assert secrets.get_info(name).version == 1


def test_a_wrong_key_is_an_authentication_error(secrets, name):
    with pytest.raises(either.AuthenticationException):
        secrets.exists(name, api_key="e2b_" + "0" * 40)


def test_our_errors_and_log_say_why_but_not_the_value(name, caplog):
    caplog.set_level(logging.DEBUG)
    bound = sandlot.Sandlot(logger=logging.getLogger("secrets")).Secret
    bound.create(name, VALUE)
    for value, code in [
        (VALUE, "already_exists"),
        (VALUE.encode(), "invalid_argument"),
        (VALUE + "\ud800", "invalid_argument"),
        ([VALUE], "invalid_argument"),
    ]:
        with pytest.raises(sandlot.SecretException) as refusal:
            bound.create(name, value)
        assert (refusal.value.code, refusal.value.operation) == (code, "Secret.create")
        assert VALUE not in str(refusal.value)
    assert "Secret.create: POST /secrets: 201" in caplog.text
    assert VALUE not in caplog.text
    assert [each.name for each in bound.list()] == [name]


@pytest.mark.parametrize("text", ["", "..", "a/b", "a}b", "a?limit=1", "\ud800"])
def test_what_cannot_be_a_name_is_no_secret(server, text):
    assert (sandlot.Secret.exists(text), sandlot.Secret.destroy(text)) == (False, False)
    with pytest.raises(sandlot.InvalidArgumentException):
        sandlot.Secret.fill(text)


def test_bad_input_is_a_400(server, name):
    sandlot.Secret.create(name, VALUE)
    for fields in [
        *({"value": each} for each in (None, 1, [VALUE], "\ud800")),
        *({"metadata": each} for each in ([], {"a": 1}, {"\ud800": "a"}, {"a": "\ud800"})),
        *({"name": each} for each in (1, "\ud800", "a\0", "a\n")),
        {"randomizedPlaceholder": "yes"},
        {"expires": VALUE},
    ]:
        for route, base in (("/secrets", {"name": name + "new"}), (f"/secrets/{name}", {})):
            body = json.dumps(base | {"value": VALUE} | fields)
            reply = server.api.post(
                route, content=body, headers={"content-type": "application/json"}
            )
            assert (reply.status_code, VALUE in reply.text) == (400, False), (route, body)
    for query in ("?limit=0", "?limit=x", "?nextToken=%ff", f"/{name}?includePlaceholder=x"):
        assert server.api.get(f"/secrets{query}").status_code == 400
    for method in ("GET", "DELETE"):
        assert server.api.request(method, "/secrets/%00%ff").status_code == 404


def test_credentials_are_in_no_file_and_survive_a_crash(start_server):
    server = start_server()
    team = sandlot.Sandlot(api_url=server.url, api_key=server.key)
    marks = [uuid.uuid4().hex for _ in range(6)]

    def network(header, password):
        return {
            "rules": {"api.example.test": [{"transform": {"headers": {"X-Key": header}}}]},
            "egress_proxy": {"address": "198.18.0.1:1080", "username": "u", "password": password},
        }

    team.Secret.create("key", marks[0], randomized_placeholder=True)
    team.Secret.update("key", marks[1])
    box = team.Sandbox.create(network=network(*marks[2:4]))
    box.update_network(network(*marks[4:]))
    before = team.Secret.get_info("key"), box.get_info().network
    server.crash()  # which leaves the write-ahead log

    # The layers are links to the shared template. The disk is 10 GiB, nearly all of it holes.
    files = [each for each in server.data_dir.rglob("*") if each.is_file()]
    for path in [server.log, *(each for each in files if not each.is_symlink())]:
        for content in written_parts(path):
            assert [each for each in marks if each.encode() in content] == [], path

    server.start()
    assert (team.Secret.get_info("key"), box.get_info().network) == before
    assert e2b.Secret.get_info("key", **server.options).version == 2


def written_parts(path):
    with path.open("rb", buffering=0) as file:
        end = 0
        while True:
            try:
                start = file.seek(end, os.SEEK_DATA)
            except OSError as error:
                if error.errno == errno.ENXIO:
                    return
                raise
            end = file.seek(start, os.SEEK_HOLE)
            yield os.pread(file.fileno(), end - start, start)
