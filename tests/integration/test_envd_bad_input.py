"""Bad requests get an error in the shape that clients parse. `envd` checks the sandbox after."""

import base64
import gzip
from pathlib import Path

import pytest
from e2b import Sandbox

from tests.harness import eventually
from tests.integration.raw import OCTETS, STREAM, Envd, frame, messages, route, shell

JSON = {"Content-Type": "application/json"}
FORM = {"Content-Type": "multipart/form-data; boundary=B"}
PART = b'--B\r\nContent-Disposition: form-data; name="file"; filename="%s"\r\n\r\n'
INVALID = "invalid_argument"
STATUSES = {INVALID: 400, "unauthenticated": 401, "not_found": 404}
MIB = 1 << 20


def rpc_error(reply):
    """The code of a refusal, whether it came before the stream or at its end."""
    if reply.status_code == 200:
        assert reply.headers["content-type"] == STREAM["Content-Type"], reply.text
        error = list(messages([reply.content]))[-1]["error"]
    else:
        error = reply.json()
        assert error["code"] in STATUSES, error
        assert reply.status_code in (STATUSES[error["code"]], 413)
    assert 0 < len(error["message"]) < 5000
    return error["code"]


def rest_error(reply):
    assert reply.json()["code"] == reply.status_code
    assert 0 < len(reply.json()["message"]) < 5000
    return reply.status_code


def start(envd, request, headers=None):
    return envd.http.post(route("Start"), content=frame(request), headers=STREAM | (headers or {}))


def test_malformed_json_is_an_invalid_argument(envd):
    bodies = [b"{", b"[]", b"null", b'"x"', b"\xff\xfe", b'{"path": 1, "tag": 1}']
    for body in bodies:
        assert rpc_error(envd.http.post(route("Stat"), content=body, headers=JSON)) == INVALID, body
        assert rpc_error(start(envd, body)) == INVALID, body


def test_deeply_nested_json_does_not_crash_the_server(start_server):
    server = start_server()  # of its own, so that a crash fails no other test
    envd, deep = Envd(server, Sandbox.create(**server.options).sandbox_id), b"[" * 200_000
    for body in (deep, b'{"path":' + deep, b'{"path":' * 200_000, b'{"process":{"cmd":' + deep):
        assert rpc_error(envd.http.post(route("Stat"), content=body, headers=JSON)) == INVALID
        assert rpc_error(start(envd, body)) == INVALID
    assert envd.call("Stat", path="[" * 200).json()["code"] == "not_found"


def test_malformed_protobuf_is_an_invalid_argument(envd):
    for body in (b"\x0a\x05ab", b"\xff" * 20, b"\x0a\x01\xff"):
        headers = {"Content-Type": "application/proto"}
        assert rpc_error(envd.http.post(route("Stat"), content=body, headers=headers)) == INVALID


def test_malformed_frames_are_invalid_arguments_and_start_nothing(envd):
    good = frame(shell("sleep 300"))
    bodies = [
        b"",
        good[:3],
        good[:-1],
        good[5:],
        good + b"\0",
        frame(shell("sleep 300"), flags=1),
        frame(shell("sleep 300"), flags=2),
        b"\0\xff\xff\xff\xff{}",
    ]
    for method in ("Start", "Connect", "StreamInput", "WatchDir"):
        for body in bodies:
            reply = envd.http.post(route(method), content=body, headers=STREAM)
            assert rpc_error(reply) == INVALID, (method, body)
    assert envd.call("List").json() == {}


def test_two_requests_in_one_call_start_nothing(envd):
    reply = envd.http.post(route("Start"), content=frame(shell("sleep 300")) * 2, headers=STREAM)
    assert rpc_error(reply) in (INVALID, "unimplemented")
    assert envd.call("List").json() == {}


def test_the_wrong_content_type_is_refused(envd):
    for method, kind in [
        ("Stat", "text/plain"),
        ("Stat", ""),
        ("Stat", "application/connect+json"),
        ("Start", "application/json"),
        ("Start", "application/grpc"),
    ]:
        reply = envd.http.post(route(method), content=frame({}), headers={"Content-Type": kind})
        assert rpc_error(reply) == INVALID, (method, kind)
    for kind in ("text/plain", "", "application/json", "multipart/form-data"):
        assert rest_error(envd.put("f", b"x", {"Content-Type": kind})) == 400


def test_unknown_routes_are_not_found(envd):
    assert rpc_error(envd.call("Fork")) == "not_found"
    assert rpc_error(envd.http.get(route("List"), headers=JSON)) == "not_found"
    for method, path in [("POST", "/init"), ("DELETE", "/files"), ("GET", "/")]:
        assert rest_error(envd.http.request(method, path)) == 404
    assert rest_error(envd.http.post("/files/compose", json={})) == 400


def test_an_unknown_user_is_unauthenticated(envd):
    for name in (b"nemo", b"a\0b", b"x" * 10000):
        headers = {"Authorization": b"Basic " + base64.b64encode(name + b":")}
        assert rpc_error(envd.call("Stat", headers, path="/")) == "unauthenticated"
        assert rpc_error(start(envd, shell("true"), headers)) == "unauthenticated"
    assert rest_error(envd.http.get("/files?path=f&username=%ff")) == 401


def test_malformed_headers_are_invalid_arguments(envd):
    for headers in [
        {"Authorization": "Basic !!!"},
        {"Authorization": "Basic /w=="},
        {"Connect-Timeout-Ms": "-1"},
        {"Connect-Timeout-Ms": "9" * 30},
        {"Keepalive-Ping-Interval": "soon"},
        {"Connect-Content-Encoding": "gzip"},
    ]:
        assert rpc_error(start(envd, shell("true"), headers)) == INVALID, headers


def test_commands_that_cannot_be_run_are_invalid_arguments(envd):
    processes = [
        {},
        {"cmd": "/missing"},
        {"cmd": "/tmp"},
        {"cmd": "/etc/passwd"},
        {"cmd": "x" * 100_000},
        {"cmd": "true\0"},
        {"cmd": "true", "args": ["\ud800"]},
        {"cmd": "true", "args": ["x" * (128 << 10)]},
        {"cmd": "true", "args": [""] * 70_000},
        {"cmd": "true", "args": ["x" * 100_000] * 35},
        {"cmd": "true", "args": ["x" * 100_000] * 100},
        {"cmd": "true", "envs": {"A=B": "c"}},
        {"cmd": "true", "envs": {"": "c"}},
        {"cmd": "true", "envs": {"A": "\0"}},
        {"cmd": "true", "cwd": "x" * 5000},
        {"cmd": "true", "cwd": "\ud800"},
    ]
    requests = [
        *({"process": process} for process in processes),
        shell("true", tag="x" * 2000),
        *(shell("true", pty={"size": {"cols": cols}}) for cols in (70_000, -1, 2**40)),
    ]
    for request in requests:
        assert rpc_error(start(envd, request)) == INVALID, ascii(request)[:100]
    assert envd.call("List").json() == {}


def test_incomplete_requests_are_invalid_arguments(sandbox, envd):
    process = {"pid": sandbox.commands.run("cat", background=True, stdin=True).pid}
    for method, request in [
        ("SendSignal", {"signal": "SIGNAL_SIGKILL"}),
        ("SendSignal", {"process": process}),
        ("SendSignal", {"process": process, "signal": 19}),
        ("SendSignal", {"process": {"pid": -1}, "signal": 9}),
        ("SendSignal", {"process": {"tag": "\0"}, "signal": 9}),
        ("SendInput", {"process": process}),
        ("SendInput", {"process": process, "input": {"stdin": "a"}}),
        ("Update", {"process": process}),
        ("CloseStdin", {"process": {}}),
        ("Move", {"source": ".bashrc"}),
        ("Remove", {}),
        ("ListDir", {"path": "/", "depth": -1}),
    ]:
        assert rpc_error(envd.call(method, **request)) == INVALID, (method, request)
    body = frame({"data": {"input": {"stdin": "aGk="}}})
    assert rpc_error(envd.http.post(route("StreamInput"), content=body, headers=STREAM)) == INVALID
    assert len(sandbox.commands.list()) == 1


def test_impossible_paths_are_invalid_arguments(envd):
    for path in ("a\0b", "x" * 256, "a/" * 3000, "~nobody", "\ud800", "\udcff"):
        for method in ("Stat", "ListDir", "MakeDir", "Remove", "CreateWatcher"):
            assert rpc_error(envd.call(method, path=path)) == INVALID, (method, ascii(path[:20]))
        assert rpc_error(envd.call("Move", source=".bashrc", destination=path)) == INVALID
    for path in ("a\0b", "x" * 256, "a/" * 3000, "~nobody", ""):
        assert rest_error(envd.get(path)) == rest_error(envd.put(path, b"x")) == 400


def test_a_path_that_is_not_utf8_names_no_other_file(envd):
    assert rest_error(envd.http.post("/files?path=a%ff", content=b"x", headers=OCTETS)) == 400
    assert rest_error(envd.http.get("/files?path=a%ff")) == 400


def test_impossible_watcher_ids_are_refused(envd):
    for name in ("", "\0", "x" * 100_000, "\ud800"):
        for method in ("GetWatcherEvents", "RemoveWatcher"):
            assert rpc_error(envd.call(method, watcherId=name)) in ("not_found", INVALID)


def test_an_enormous_message_is_an_invalid_argument(envd):
    assert rpc_error(start(envd, b" " * (17 * MIB))) == INVALID
    assert rpc_error(envd.call("Stat", path="x" * (17 * MIB))) == INVALID


def test_bad_metadata_is_refused(envd):
    for headers in ({"X-Metadata-": "v"}, {"X-Metadata-k": b"\xe9"}, {"X-Metadata-k": "a\tb"}):
        assert rest_error(envd.put("f", b"x", headers)) == 400
    assert envd.get("f").status_code == 404


def test_a_malformed_signed_url_is_refused(server, sandbox):
    url = sandbox.download_url(".bashrc")
    with server.client() as browser:
        assert rest_error(browser.get(f"{url}&signature_expiration=soon")) == 400
        assert rest_error(browser.get(f"{url}%ff%00")) == 401


def test_bad_gzip_leaves_files_as_they_were(envd):
    good = gzip.compress(bytes(MIB))
    envd.put("old", b"kept")
    for body in (b"", b"plain", good[:-1], good[:-8] + bytes(8), good + b"trailing"):
        for path in ("old", "new"):
            assert rest_error(envd.put(path, body, {"Content-Encoding": "gzip"})) == 400
    assert rest_error(envd.put("old", good, {"Content-Encoding": "br"})) == 400
    assert envd.get("old").content == b"kept"
    eventually(lambda: envd.get("new").status_code == 404)


def test_bad_forms_leave_files_as_they_were(envd):
    envd.put("old", b"kept")
    for body in [
        b"",
        b"no boundary here",
        b"--B--\r\n",
        b"--B\r\nno colon\r\n\r\nx\r\n--B--",
        b"--B\r\n\r\nno headers\r\n--B--",
        b"--B\r\n" + b"A: b\r\n" * 10_000,
        PART % b"old" + b"cut short",
        PART % b"new" + b"cut short",
        *(PART % name + b"x\r\n--B--" for name in (b"", b"\xff", b"a\0", b"x" * 100_000)),
    ]:
        assert rest_error(envd.http.post("/files", content=body, headers=FORM)) == 400, body[:80]
    assert envd.get("old").content == b"kept"
    eventually(lambda: envd.get("new").status_code == 404)


@pytest.mark.parametrize(
    ("headers", "prefix"), [(OCTETS, b""), (FORM, PART % b"f")], ids=["octets", "form"]
)
@pytest.mark.parametrize("path", ["old", "new", "dangling"])
def test_an_aborted_upload_leaves_things_as_they_were(server, sandbox, envd, headers, prefix, path):
    descriptors = Path(f"/proc/{server.agent_pid(sandbox.sandbox_id)}/fd")
    idle = len(list(descriptors.iterdir()))
    sandbox.commands.run("echo kept >old; ln -s target dangling")
    state = "ls -A /; ls -l --full-time; cat old"
    before = sandbox.commands.run(state).stdout
    with envd.begin_post(f"/files?path={path}", headers, 2**60) as connection:
        connection.sendall(prefix + bytes(20 * MIB))  # more than buffers hold, so it has begun
    eventually(lambda: len(list(descriptors.iterdir())) <= idle)
    assert sandbox.commands.run(state).stdout == before


def test_an_aborted_rpc_does_nothing(envd):
    body = frame(shell("sleep 300"))
    with envd.begin_post(route("Start"), STREAM, len(body)) as connection:
        connection.sendall(body[:-1])
    assert envd.call("List").json() == {}


def test_a_sandbox_whose_account_files_are_broken_can_be_repaired(sandbox, envd):
    passwd = envd.get("/etc/passwd").content
    sandbox.commands.run("cd /etc; rm passwd; mkfifo passwd; ln -sf /dev/zero group", user="root")
    assert rpc_error(envd.call("Stat", path="/")) == "unauthenticated"
    sandbox.files.remove("/etc/passwd", user="root")
    sandbox.files.write("/etc/passwd", passwd, user="root")
    assert sandbox.commands.run("id -un").stdout == "user\n"
