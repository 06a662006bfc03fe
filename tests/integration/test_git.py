"""sandbox.git, through every SDK, against a git server inside the sandbox."""

import pytest

import sandlot
from tests.harness import eventually
from tests.integration.either import (
    CommandExitException,
    GitAuthException,
    GitUpstreamException,
    InvalidArgumentException,
)

URL = "http://localhost:8000/hub.git"
SERVER = """
import base64, http.server, os, subprocess, sys

class Git(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        wanted = base64.b64encode(sys.argv[1].encode()).decode()
        if self.headers["authorization"] != f"Basic {wanted}":
            return self.wfile.write(b"HTTP/1.0 401 No\\r\\nWWW-Authenticate: Basic\\r\\n\\r\\n")
        path, _, query = self.path.partition("?")
        env = dict(os.environ, GIT_PROJECT_ROOT=".", GIT_HTTP_EXPORT_ALL="1", REMOTE_USER="me",
                   REQUEST_METHOD=self.command, PATH_INFO=path, QUERY_STRING=query,
                   CONTENT_TYPE=self.headers.get("content-type", ""))
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        reply = subprocess.run(["git", "http-backend"], input=body, env=env, capture_output=True)
        self.wfile.write(b"HTTP/1.0 200 OK\\r\\n" + reply.stdout)
    do_GET = do_POST

server = http.server.HTTPServer(("127.0.0.1", 8000), Git)
open("serving", "w").close()
server.serve_forever()
"""


def begin(box):
    box.git.configure_user("Ada", "ada@example.com")
    box.git.init("repo", initial_branch="main")
    box.files.write("repo/a", "one\n")
    box.git.add("repo")
    box.git.commit("repo", "it's $first")


def serve(box, credentials):
    box.git.init("hub.git", bare=True, initial_branch="main")
    box.files.write("server.py", SERVER)
    box.commands.run(credentials, shell=["python", "server.py"], background=True).disconnect()
    eventually(lambda: box.files.exists("serving"))


def statuses(box):
    found = box.git.status("repo").file_status
    return {each.name: (each.status, each.staged, each.renamed_from) for each in found}


def test_local_work(box):
    git = box.git
    begin(box)
    status = git.status("repo")
    assert (status.current_branch, status.upstream, status.is_clean) == ("main", None, True)
    assert box.sh("git -C repo log --format='%an %s'") == "Ada it's $first\n"

    git.create_branch("repo", "topic")
    box.sh("cd repo; git mv a b; touch c d")
    git.add("repo", files=["c"])
    untracked, renamed = ("untracked", False, None), ("renamed", True, "a")
    assert statuses(box) == {"b": renamed, "c": ("added", True, None), "d": untracked}
    git.restore("repo", ["c"], staged=True)
    assert statuses(box) == {"b": renamed, "c": untracked, "d": untracked}
    git.commit("repo", "second", author_name="Bo", author_email="bo@example.com")
    branches = git.branches("repo")
    assert (branches.branches, branches.current_branch) == (["main", "topic"], "topic")

    git.checkout_branch("repo", "main")
    with pytest.raises(CommandExitException, match="not fully merged"):
        git.delete_branch("repo", "topic")
    git.reset("repo", mode="hard", target="topic")
    git.delete_branch("repo", "topic")
    assert box.sh("git -C repo log -1 --format=%an") == "Bo\n"

    git.set_config("a.b", "c d", scope="local", path="repo")
    assert (git.get_config("a.b", "local", "repo"), git.get_config("a.b")) == ("c d", None)
    with pytest.raises(InvalidArgumentException):
        git.set_config("a.b", "c", scope="local")


def test_remotes_with_credentials_that_are_not_kept(box):
    git, login = box.git, {"username": "me", "password": "hunter2"}
    begin(box)
    serve(box, "me:hunter2")
    git.remote_add("repo", "origin", "http://localhost:1/wrong")
    git.remote_add("repo", "origin", URL, overwrite=True)
    assert (git.remote_get("repo", "origin"), git.remote_get("repo", "other")) == (URL, None)
    with pytest.raises(GitUpstreamException):
        git.push("repo")
    with pytest.raises(GitAuthException):
        git.clone(URL, "copy")

    git.push("repo", "origin", "main", **login)
    git.clone(URL, "copy", **login)
    git.commit("repo", "more", allow_empty=True)
    assert (git.status("repo").upstream, git.status("repo").ahead) == ("origin/main", 1)
    git.push("repo", **login)
    git.pull("copy", **login)
    assert box.sh("git -C copy log -1 --format=%s; grep -r hunter2 ~ || true") == "more\n"

    git.dangerously_authenticate("me", "hunter2", host="localhost:8000", protocol="http")
    git.clone(URL)
    assert box.files.read("hub/a") == "one\n"


def test_awkward_names_and_passwords_stay_text(ours):
    password = "p@ss/w:rd' \"$(touch hit)%41"
    begin(ours)
    serve(ours, f"me:{password}")
    ours.git.clone(URL, "-copy", username="me", password=password)
    ours.git.clone(
        URL, "kept", username="me", password=password, dangerously_store_credentials=True
    )
    ours.git.remote_add(
        "kept", "origin", ours.git.remote_get("kept", "origin"), fetch=True, overwrite=True
    )
    with pytest.raises(sandlot.GitAuthException):
        ours.git.clone(URL.replace("//", "//me:wrong@"))

    ours.files.write('repo/a -> "é"\n', "")
    assert list(statuses(ours)) == ['a -> "é"\n']
    with pytest.raises(sandlot.InvalidArgumentException):
        ours.git.push("repo", remote="--receive-pack=touch hit")
    assert ours.sh("find . -name hit") == ""


def test_a_conflict_and_a_detached_head_are_reported(ours):
    begin(ours)
    ours.sh("cd repo; git checkout -qb x; echo x > n; git add n; git commit -qm x")
    ours.sh(
        "cd repo; git checkout -q main~0; echo y > n; git add n; git commit -qm y; ! git merge x"
    )
    status = ours.git.status("repo")
    assert (status.detached, status.current_branch, status.conflict_count) == (True, None, 1)
    assert ours.git.branches("repo") == sandlot.GitBranches(["main", "x"], None)
