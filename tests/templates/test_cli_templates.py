"""`sandlot template` and `sandlot df`."""

import json
import signal
import threading
import uuid
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from sandlot import BuildException, Sandbox, Template
from tests.integration.cli_support import complaint, output, sandlot, started


@pytest.fixture
def folder(server, tmp_path):
    """Its name is the template's."""
    (folder := tmp_path / f"cli-{uuid.uuid4().hex[:8]}").mkdir()
    yield folder
    Template.delete(folder.name)


def built(*arguments, **options):
    result = sandlot("template", *arguments, **options)
    assert result.returncode == 0, result.stderr
    return result


def inside(template, command):
    with Sandbox.create(template) as sandbox:
        return sandbox.commands.run(command).stdout


def test_a_new_user_goes_from_init_to_delete(folder):
    name, file = folder.name, folder / "sandlot.yaml"
    assert output("template", "init", folder) == f"{file}\n"
    steps = rf"""
commands:
  - printf '\e]0;title\a\e[2J{name}\b\n'
resources: {{cpus: 1, memory: 1G}}
"""
    file.write_text(file.read_text() + steps)
    first = built("build", "--memory", "256M", cwd=folder)
    assert first.stdout == f"{name}\n"
    assert f"| {name}\\x08\n" in first.stderr
    assert first.stderr.replace("\n", "").isprintable()
    again = built("build", file, "--tag", "v2", "--json")
    assert again.stderr.split("RUN printf")[1].splitlines()[1].endswith("CACHED")

    assert output("template", "tag", f"{name}:v2", "stable") == f"{name}:stable\n"
    info = json.loads(output("template", "info", name, "--json"))
    builds = [(sorted(each["tags"]), each["memory_mb"]) for each in info["builds"]]
    assert builds == [(["stable", "v2"], 1024), (["default"], 256)]
    assert info["builds"][0]["build_id"] == json.loads(again.stdout)["build_id"]
    assert output("template", "publish", name).endswith(f"{name}\n")
    rows = [line.split()[:6] for line in output("template", "list").splitlines()]
    assert [name, "ready", "1", "256", "MiB", "public"] in rows
    assert [name, "2"] in [line.split()[:2] for line in output("df").splitlines()]
    result = sandlot("template", "delete", name, "absent")
    assert (result.returncode, result.stdout) == (1, f"{name}\n")


def test_a_dockerfile_is_built_exported_and_imported(folder, tmp_path):
    name, file = folder.name, tmp_path / "app.Dockerfile"
    (folder / "note").write_text("from the context")
    file.write_text("FROM scratch AS app\nARG PLACE\nCOPY note $PLACE\nFROM app\nRUN false")
    built("build", folder, "-f", file, "--build-arg", "PLACE=/a b", "--target=app", "--memory=300")
    assert output("template", "export", name, cwd=tmp_path) == f"{name}.tar\n"
    Template.delete(name)
    assert built("import", tmp_path / f"{name}.tar").stdout == f"{name}\n"
    with Sandbox.create(name) as sandbox:
        assert sandbox.files.read("/a b") == "from the context"
        assert sandbox.get_info().memory_mb == 300


def test_an_image_gets_a_service(folder):
    service = "--start", "touch /tmp/up; sleep 1000", "--ready", "test -f /tmp/up"
    built("build", "--image", "e2bdev/base", "--name", folder.name, *service)
    assert inside(folder.name, "cat /proc/[0-9]*/comm").split().count("sleep") == 1


def test_a_failed_step_is_named_with_its_line(folder):
    (folder / "sandlot.yaml").write_text("commands:\n  - echo cpuCount is wrong; exit 9\n")
    result = sandlot("template", "build", cwd=folder)
    *log, message, hint = result.stderr.splitlines()
    assert (result.returncode, result.stdout) == (1, "")
    assert any(line.endswith("| cpuCount is wrong") for line in log)
    assert message == "sandlot: [2/3] RUN echo cpuCount is wrong; exit 9 failed: exit status 9"
    assert "sandlot.yaml, line 2" in hint


def test_ctrl_c_cancels_a_build_and_a_detached_one_is_followed_and_cancelled(folder):
    def until_it_runs(process):
        assert any(line.endswith(b"| go\n") for line in process)

    (folder / "Dockerfile").write_text("FROM e2bdev/base\nRUN echo go; sleep 100")
    with started("template", "build", folder) as process:
        until_it_runs(process.stderr)
        process.send_signal(signal.SIGINT)
        assert process.wait(20) == 130
    with pytest.raises(BuildException, match="cancelled"):
        Template.wait_for_build(folder.name)

    build = built("build", folder, "--detach").stdout.strip()
    with started("template", "logs", "--follow", build) as follower:
        until_it_runs(follower.stdout)
        assert f"{folder.name}:{output('template', 'cancel', folder.name)}" == f"{build}\n"
        assert (follower.wait(20), b"cancelled" in follower.stderr.read()) == (1, True)
    entries = map(json.loads, output("template", "logs", build, "--json").splitlines())
    assert [each["message"] for each in entries if each["kind"] == "output"] == ["go"]


def test_a_registrys_password_comes_from_stdin_or_a_variable(start_server, tmp_path):
    logins = []

    class Refusing(BaseHTTPRequestHandler):
        def do_GET(self):
            logins.append(self.headers["authorization"])
            self.send_response(401)
            self.send_header("www-authenticate", 'Basic realm="test"')
            self.end_headers()

        do_HEAD = do_GET

    variables = start_server(caller_allow="127.0.0.1/32").env | {"WORD": "second"}
    with HTTPServer(("127.0.0.1", 0), Refusing) as registry:
        threading.Thread(target=registry.serve_forever, args=[0.01], daemon=True).start()
        image = f"127.0.0.1:{registry.server_port}/app"
        (tmp_path / "Dockerfile").write_text(f"FROM {image}")
        for word, source in (
            ("first", ["--image", image]),
            ("second", [tmp_path, "--registry-password-env", "WORD"]),
        ):
            command = "template", "build", "-n", "app", "--registry-user", "me", *source
            result = sandlot(*command, input="first\r\n", env=variables)
            assert logins[-1] == "Basic " + b64encode(f"me:{word}".encode()).decode(), result.stderr
            assert (result.returncode, word in result.stderr) == (1, False)
        registry.shutdown()


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["init", "node", "-n", "a"], 1, "node/sandlot.yaml already exists"),
        (["build"], 1, "has no sandlot.yaml or Dockerfile"),
        (["build", "node"], 2, "node is the server's own template"),
        (["build", "--image", "a", "--target", "b"], 2, "--target cannot be used with --image"),
        (["build", "--name", ""], 2, "it is empty"),
    ],
)
def test_a_mistake_is_refused_without_the_server(tmp_path, arguments, status, cause):
    (tmp_path / "node").mkdir()
    (tmp_path / "node/sandlot.yaml").write_text("user: root")
    assert cause in complaint(sandlot("template", *arguments, cwd=tmp_path), status)
