"""Private ports, and the links that open them in a browser."""

import re
import subprocess
import time
from urllib.parse import urljoin, urlsplit

import pytest

import sandlot
from sandlot._shared.previews import signed_pass
from tests.harness import SANDLOT
from tests.ports.support import visit, visitor


def cookie_of(server, link):
    return visit(server, link).headers["set-cookie"].partition(";")[0]


def test_a_private_port_needs_the_traffic_token(server, private, public):
    def status(token):
        headers = {"E2B-Traffic-Access-Token": token} if token else {}
        return visitor(server, private, headers=headers).get("/").status_code

    assert status(None) == status(public.traffic_access_token) == 403
    assert status(private.traffic_access_token) == 200
    assert visitor(server, private, 8999).get("/").status_code == 403  # not whether it is open


def test_a_public_link_is_plain(server, public):
    link = public.get_url(8000, "/a b?c=d#e")
    assert link == f"http://8000-{public.sandbox_id}.localhost:{server.port}/a%20b?c=d#e"
    assert visit(server, link).json()["path"] == "/a%20b?c=d"


def test_a_link_becomes_a_cookie_that_the_guest_never_sees(server, private):
    reply = visit(server, private.get_url(8000, "/page?a=1#top", expires_in=60))
    assert (reply.status_code, reply.headers["location"]) == (307, "/page?a=1")
    cookie, *attributes = reply.headers["set-cookie"].split("; ")
    assert re.fullmatch(r"HttpOnly Max-Age=(5\d|60) Path=/ SameSite=lax", " ".join(attributes))
    seen = visitor(server, private, headers={"Cookie": f"sandlot_pass=x; {cookie}"}).get("/")
    assert "cookie" not in seen.json()["headers"]


def test_a_pass_opens_one_port_of_one_sandbox_until_it_expires(server, private, public):
    now, token = int(time.time()), private.traffic_access_token
    good = signed_pass(token, 8000, now + 60)
    for bad in (
        signed_pass(token, 8001, now + 60),
        signed_pass(public.traffic_access_token, 8000, now + 60),
        signed_pass(token, 8000, now - 1),
        good.replace(str(now + 60), str(now + 61), 1),
        "9" * 5000,
        "",
    ):
        web = visitor(server, private)
        assert web.get(f"/?sandlot_pass={bad}").status_code == 403
        assert web.get("/", headers={"Cookie": f"sandlot_pass={bad}"}).status_code == 403
    by_headers = server.client({"E2b-Sandbox-Id": private.sandbox_id, "E2b-Sandbox-Port": "8000"})
    assert by_headers.get(f"/?sandlot_pass={good}").status_code == 403


@pytest.mark.parametrize("path", ["//other.invalid/", "/\\other.invalid", "///other.invalid"])
def test_the_redirect_stays_on_the_port(server, private, path):
    link = private.get_url(8000, path).replace("%5C", "\\")
    location = visit(server, link).headers["location"]
    assert urlsplit(urljoin(link, location.replace("\\", "/"))).netloc == private.get_host(8000)


def test_another_page_cannot_use_the_cookie(server, private, public):
    web = visitor(server, private, headers={"Cookie": cookie_of(server, private.get_url(8000))})
    for headers, status in [
        ({"Origin": f"http://{private.get_host(8000)}"}, 200),
        ({"Origin": f"http://{private.get_host(8001)}"}, 403),
        ({"Origin": f"http://{public.get_host(8000)}"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "same-site", "Sec-Fetch-Mode": "no-cors"}, 403),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "navigate"}, 200),
    ]:
        assert web.get("/", headers=headers).status_code == status, headers


@pytest.mark.parametrize("given", [(0,), ("80",), (80, "x"), (80, "/", 0), (80, "/", 1e9)])
def test_a_bad_argument_is_refused(public, given):
    with pytest.raises(sandlot.InvalidArgumentException):
        public.get_url(*given)


def test_a_remote_server_with_no_domain_names_the_fix(public):
    remote = sandlot.Sandbox.connect(public.sandbox_id, sandbox_url="http://box.invalid")
    with pytest.raises(sandlot.ConfigurationException, match=r"forward.*--domain"):
        remote.get_url(8000)


async def test_the_async_half_and_the_cli_sign_too(server, private):
    end = private.get_info().end_at
    command = [*SANDLOT, "sandbox", "url", private.sandbox_id, "8000", "/x", "--expires-in=5m"]
    assert visit(server, subprocess.check_output(command, text=True).strip()).status_code == 307
    assert private.get_info().end_at == end
    link = (await sandlot.AsyncSandbox.connect(private.sandbox_id)).get_url(8000)
    assert visit(server, link).status_code == 307
