"""Requests to the content API that no client would send."""

import pytest

from tests.volumes.support import Raw, assert_refused

ROUTES = [
    *((method, "path") for method in ("GET", "PATCH", "DELETE")),
    *(("GET", "dir"), ("POST", "dir"), ("GET", "file"), ("PUT", "file")),
]


def test_a_token_opens_only_its_own_volume(server, raw):
    other = Raw(server, f"{raw.name}-other")
    forged = f"{raw.id}_{other.token.rpartition('_')[2]}"
    wrong = [{}, {"X-API-Key": "wrong"}, {"Authorization": f"Basic {raw.token}"}]
    wrong += [{"Authorization": f"Bearer {each}"} for each in (other.token, forged, "_", "é")]
    with server.client() as anyone:
        for headers in wrong:
            encoded = {key: value.encode() for key, value in headers.items()}
            for method, resource in ROUTES:
                for known_as in (raw.id, raw.name):
                    url = f"/volumecontent/{known_as}/{resource}?path=/a"
                    assert_refused(anyone.request(method, url, headers=encoded), 401)
    assert_refused(raw.http.get(f"/volumes/{raw.id}"), 401)
    assert raw.paths() == []
    server.api.delete(f"/volumes/{other.id}").raise_for_status()


def test_a_token_does_not_open_a_later_volume_of_the_same_name(server, raw):
    url = f"/volumecontent/{raw.name}/dir?path=/"
    assert raw.http.get(url).status_code == 200
    server.api.delete(f"/volumes/{raw.id}")
    Raw(server, raw.name)
    assert_refused(raw.http.get(url), 404, raw.id)


def test_the_api_key_opens_its_teams_volumes(server, raw):
    assert server.api.put(f"/volumecontent/{raw.name}/file?path=a", content="b").status_code == 201
    assert raw.get("/a").text == "b"
    assert_refused(server.api.get("/volumecontent/nothing/dir?path=/"), 404, "nothing")


@pytest.mark.parametrize(
    ("method", "route", "status", "words"),
    [
        ("GET", "nothing?path=/", 404, "no route"),
        ("POST", "file?path=/a", 405, "POST"),
        ("GET", "path", 400, "`path` is missing"),
        ("GET", "path?path=a%00b", 400, "NUL"),
        ("GET", "path?path=" + "a" * 256, 400, "255"),
        ("GET", "path?path=" + "a/" * 2100, 400, "4095"),
        ("GET", "path?path=%ff", 404, "not found"),
        *(("GET", f"dir?path=/&depth={bad}", 400, "depth") for bad in (0, -1, 65, "x", "")),
        *(("PUT", f"file?path=/a&mode={bad}", 400, "mode") for bad in (-1, 4096, "0644", "rw")),
        *(("POST", f"dir?path=/a&uid={bad}", 400, "uid") for bad in (-1, 1 << 24, "9" * 5000)),
        ("PUT", "file?path=/a&gid=16777216", 400, "gid"),
        ("PUT", "file?path=/a&force=yes", 400, "force"),
        ("GET", "file?path=/", 400, "not a regular file"),
        ("GET", "dir?path=/file", 400, "not a folder"),
        ("PUT", "file?path=/&force=true", 409, "not a regular file"),
        ("POST", "dir?path=/", 409, "already exists"),
        ("POST", "dir?path=/file&force=true", 409, "not a folder"),
        ("POST", "dir?path=/file/a/b&force=true", 404, "not a folder"),
        *(("DELETE", f"path?path={root}", 400, "root") for root in ("", "/", "/a/..", "..")),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_request_is_refused_and_changes_nothing(raw, method, route, status, words):
    raw.put("/file", b"")
    assert_refused(raw.http.request(method, f"/volumecontent/{raw.id}/{route}"), status, words)
    assert raw.paths() == ["/file"]


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        (b"", 400, "the body"),
        (b"[]", 400, "the body"),
        (b"\xff", 400, "the body"),
        (b'{"mode": "644"}', 400, "mode"),
        (b'{"uid": -1}', 400, "uid"),
        (b'{"mtime": 1}', 400, "mtime"),
        (b" " * 5000, 413, "4096"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_patch_is_refused(raw, body, status, words):
    assert_refused(raw.call("PATCH", "path", "/", body), status, words)
