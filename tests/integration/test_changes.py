"""How a sandbox's files differ from its template's."""

import os
import time

import pytest
from e2b import Sandbox

from tests.templates import building


def ask(server, sandbox, **query):
    return server.api.get(f"/sandlot/v1/sandboxes/{sandbox.sandbox_id}/changes", params=query)


def changes(server, sandbox, **query):
    reply = ask(server, sandbox, **query)
    assert reply.status_code == 200, reply.text
    return [f"{each['kind']} {each['type']} {each['path']}" for each in reply.json()]


def run(sandbox, script):
    return sandbox.commands.run(f"set -e; {script}", user="root", timeout=150).stdout


@pytest.fixture
def layered(start_server):
    """A server on which `base` has more layers. Every file in them has the same times."""
    server, times = start_server(), "find /t -exec touch -hd @1000 {} +"
    first = """mkdir -p /t/{a/sub,b/sub,one,two}; cd /t; printf aaa > a/sub/f; printf bbb > b/sub/f
        printf s | tee {a,b}/sub/same; touch gone; printf old > one/link; ln one/link two
        ln -s aaa pointer"""
    second = "cd /t; printf top > a/top; printf file > file; rm gone; touch -d @1000 . a a/top file"
    building.build(server, f"{first}; {times}", second, name="base")
    return server


CASES = {
    "true": [],
    "touch x; mkdir -p d/e; rm -r x d; mv a z; mv z a; chmod 600 file; chmod 644 file": [],
    "mkdir -p n/m; touch n/m/f gone; mkfifo n/p; ln -s /etc n/s; ln file n/h": [
        "added file /t/gone",
        "added dir /t/n",
        "added file /t/n/h",
        "added dir /t/n/m",
        "added file /t/n/m/f",
        "added other /t/n/p",
        "added symlink /t/n/s",
    ],
    "rm -r a pointer b/sub/f": [
        "deleted dir /t/a",
        "deleted file /t/b/sub/f",
        "deleted symlink /t/pointer",
    ],
    "mv b one/c": [
        "deleted dir /t/b",
        "added dir /t/one/c",
        "added dir /t/one/c/sub",
        "added file /t/one/c/sub/f",
        "added file /t/one/c/sub/same",
    ],
    "mv a z; mv b a; mv z b": [
        "changed file /t/a/sub/f",
        "deleted file /t/a/top",
        "changed file /t/b/sub/f",
        "added file /t/b/top",
    ],
    "rm -r a; mkdir -p a/sub; echo new >a/sub/f": [
        "changed file /t/a/sub/f",
        "deleted file /t/a/sub/same",
        "deleted file /t/a/top",
    ],
    "rm -r file a b; mkdir file; touch file/in a; ln -s /etc b": [
        "changed file /t/a",
        "changed symlink /t/b",
        "changed dir /t/file",
        "added file /t/file/in",
    ],
    "chmod 700 a file /; chown user b": [
        "changed dir /",
        "changed dir /t/a",
        "changed dir /t/b",
        "changed file /t/file",
    ],
    "printf elif >file; ln -sfn bbb pointer; touch -hd @1000 file pointer": [
        "changed file /t/file",
        "changed symlink /t/pointer",
    ],
    "rm file; mkfifo -m644 file; touch -d @1000 file": ["changed other /t/file"],
    "echo new >one/link": ["changed file /t/one/link", "changed file /t/two/link"],
    "echo new >one/link; rm -r one": ["deleted dir /t/one", "changed file /t/two/link"],
    "echo new >one/link; ln one/link h; rm one/link": [
        "added file /t/h",
        "deleted file /t/one/link",
        "changed file /t/two/link",
    ],
    "rm one/link": ["deleted file /t/one/link"],
    "mkdir $'\\xff'; touch $'\\xff/\\xc3\\xa9' /dev/shm/x /dev/x": [
        "added dir /t/\ufffd",
        "added file /t/\ufffd/é",
    ],
}


def test_each_kind_of_change_is_told_apart_and_outlives_the_server(layered):
    sandboxes = {script: Sandbox.create(**layered.options) for script in CASES}
    for script, sandbox in sandboxes.items():
        run(sandbox, f"cd /t; {script}")
        assert changes(layered, sandbox) == CASES[script], script
    layered.crash()
    layered.start()
    for script, sandbox in sandboxes.items():
        assert changes(layered, sandbox) == CASES[script], script


def test_a_fresh_sandbox_has_none_and_says_so_quickly(server, sandbox):
    sandbox.commands.run("true")
    assert changes(server, sandbox) == []
    run(sandbox, "echo >>/etc/passwd")
    assert changes(server, sandbox) == ["changed file /etc/passwd"]
    assert min(ask(server, sandbox).elapsed.total_seconds() for _ in range(5)) < 0.1


def test_a_path_narrows_the_list_and_starts_at_the_users_home(server, sandbox):
    run(sandbox, "touch ~/r; cd ~user; mkdir a ab; touch a/f; rm -r /etc/apt; ln -s /root link")
    inside = ["added dir /home/user/a", "added file /home/user/a/f"]
    assert changes(server, sandbox, path="a") == inside
    assert changes(server, sandbox, path="/home//user/ab/../a/") == inside
    assert changes(server, sandbox, path="~/a/f") == inside[1:]
    assert changes(server, sandbox, path=".", username="root") == ["added file /root/r"]
    assert changes(server, sandbox, path="link") == ["added symlink /home/user/link"]
    assert changes(server, sandbox, path="", username="") == changes(server, sandbox)
    deleted = "/etc/apt/apt.conf.d"
    assert changes(server, sandbox, path=deleted) == [f"deleted dir {deleted}"]
    for path in ("/proc", "/proc/1/root", "/dev/shm", "/usr", "no/such", "a/f/g", "x" * 300):
        assert changes(server, sandbox, path=path) == [], path


def test_bad_requests_are_refused(server, sandbox):
    for path in ("a\0b", "~other", "x/" * 3000, "/bin/sh"):
        assert ask(server, sandbox, path=path).status_code == 400, path
    assert ask(server, sandbox, username="nobody-at-all").status_code == 401
    route = f"/sandlot/v1/sandboxes/{sandbox.sandbox_id}/changes"
    assert server.client().get(route).status_code == 401
    sandbox.kill()
    assert ask(server, sandbox).status_code == 404


def test_deep_nesting_is_listed_until_its_paths_are_too_long(server, sandbox):
    nest = """python3 -c 'import os\nfor _ in range(%d): os.mkdir("%s"); os.chdir("%s")'"""
    run(sandbox, "cd /tmp;" + nest % (1500, "abc", "abc"))
    assert changes(server, sandbox)[-1] == "added dir /tmp" + "/abc" * 1500
    run(sandbox, "cd /opt;" + nest % (700, "x" * 200, "x" * 200))
    assert ask(server, sandbox).status_code == 413
    assert len(os.listdir(f"/proc/{server.process.pid}/fd")) < 500  # noqa: PTH208


def test_too_many_changes_ask_for_a_narrower_path(server, sandbox):
    run(sandbox, "mkdir /tmp/many; cd /tmp/many; seq 99999 | xargs touch; touch /opt/one")
    reply = ask(server, sandbox)
    assert reply.status_code == 413
    assert "narrower path" in reply.json()["message"]
    assert len(changes(server, sandbox, path="/tmp")) == 100_000


def test_a_tree_that_keeps_changing_is_listed_without_following_its_links(server, sandbox):
    churn = (
        "cp -p /etc/issue /tmp/issue; while :; do mkdir -p /opt/d/e/f; mv /opt/d /opt/m;"
        "ln -s /etc /opt/d; rm -r /opt/d /opt/m /etc/issue; mkfifo /etc/issue; rm /etc/issue;"
        "cp -p /tmp/issue /etc; done"
    )
    sandbox.commands.run(churn, user="root", background=True)
    made = {f"/opt/{top}{rest}" for top in "dm" for rest in ("", "/e", "/e/f")}
    deadline = time.monotonic() + 3
    while time.monotonic() < deadline:
        paths = {line.split()[2] for line in changes(server, sandbox)}
        assert paths <= made | {"/etc/issue", "/tmp/issue"}
