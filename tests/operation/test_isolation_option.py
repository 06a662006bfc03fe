"""The clients' `isolation`. A refusal shows that it reached the server, so no VM is booted."""

import json
import uuid

import pytest

import sandlot
from sandlot import (
    BuildException,
    InvalidArgumentException,
    Sandbox,
    Team,
    Template,
    code_interpreter,
)
from tests import harness
from tests.integration.cli_support import output
from tests.integration.cli_support import sandlot as cli
from tests.templates.building import build, dockerfile

TOO_SMALL = "256"  # MiB, the least for a VM


@pytest.fixture(scope="module")
def host(seed, tmp_path_factory):
    data_dir = tmp_path_factory.mktemp("isolation") / f"data-{uuid.uuid4().hex[:8]}"
    settings = {"pool_size": 0, "vm_emulation": "true", "vm_kernel": "/absent.deb"}
    with harness.running_server(data_dir, **settings) as server:
        yield server


@pytest.fixture(autouse=True)
def _use_host(host, monkeypatch):
    for name, value in host.env.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def name():
    return f"n{uuid.uuid4().hex[:8]}"


@pytest.mark.parametrize("kind", [Sandbox, code_interpreter.Sandbox])
def test_a_create_asks_for_a_vm(kind):
    with pytest.raises(InvalidArgumentException, match=TOO_SMALL):
        kind.create("base", isolation="microvm", memory_mb=128)


@pytest.mark.parametrize(
    "words", ["run {} true", "run {} -tbase true", "shell {}", "sandbox create {}"]
)
def test_a_command_asks_for_a_vm(words):
    assert TOO_SMALL in cli(*words.format("--isolation microvm --memory 128").split()).stderr
    assert "container or microvm, not 'vm'" in cli(*words.format("--isolation vm").split()).stderr


def test_mcp_cannot_change_a_sandbox_that_exists():
    assert "--isolation cannot be used" in cli("mcp", "--sandbox=x", "--isolation=microvm").stderr


@pytest.mark.parametrize("bad", ["vm", "", "MicroVM", True, ["microvm"]])
def test_a_bad_value_is_refused_by_the_sdk(bad):
    for call in (
        lambda: Sandbox.create(isolation=bad),
        lambda: Team.create("never", isolation=bad),
        lambda: Team.update("default", isolation=bad),
        lambda: Template.build(Template().from_base_image(), "never", isolation=bad),
    ):
        with pytest.raises(InvalidArgumentException, match="container or microvm") as caught:
            call()
        assert caught.value.status_code is None


def test_a_team_requires_vms_until_it_is_let_off(name):
    assert Team.create(name, isolation="microvm").isolation == "microvm"
    assert Team.update(name, transcripts=True).isolation == "microvm"
    assert f"{name} (microvm)" in output("team", "list")
    with pytest.raises(sandlot.SandboxException, match="requires microvm"):
        Sandbox.create(isolation="container", team=name)
    with pytest.raises(BuildException, match="requires microvm"):
        Template.build(Template().from_base_image(), name, isolation="container", team=name)
    changed = output("team", "update", name, "--isolation", "container", "--json")
    assert json.loads(changed)["isolation"] == "container"
    made = output("team", "create", f"{name}-2", "--isolation", "microvm", "--json")
    assert json.loads(made)["isolation"] == "microvm"


@pytest.mark.parametrize(
    ("text", "flags"),
    [("isolation: microvm", []), ("isolation: container", ["--isolation=microvm"])],
)
def test_a_template_requires_vms(tmp_path, name, text, flags):
    (tmp_path / "sandlot.yaml").write_text(f"name: {name}\n{text}\n")
    assert cli("template", "build", str(tmp_path), *flags).returncode == 0
    assert Template.get_info(name).default_build.isolation == "microvm"
    assert f"{name} (microvm)" in output("template", "list")
    with pytest.raises(InvalidArgumentException, match="requires microvm"):
        Sandbox.create(name, isolation="container")


def test_a_bad_value_in_the_file_is_refused_with_its_line(tmp_path):
    (file := tmp_path / "sandlot.yaml").write_text("name: a\nisolation: vm\n")
    with pytest.raises(sandlot.SandlotException, match=r"line 2.*container or microvm"):
        Template().from_yaml(file)


def test_an_answer_without_the_field_is_about_a_container(host):
    with Sandbox.create(isolation="container") as sandbox:
        assert sandbox.get_info().isolation == "container"
        for kind, path in (
            (sandlot.SandboxInfo, f"/sandboxes/{sandbox.sandbox_id}"),
            (sandlot.TeamInfo, "/sandlot/v1/teams/default"),
        ):
            del (older := host.api.get(path).json())["isolation"]
            assert kind._parse(older).isolation == "container"


@pytest.mark.parametrize("text", ["FROM {}", "FROM template://base\nCOPY --from={} /etc/passwd /"])
def test_a_dockerfile_inherits_a_templates_requirement(host, text):
    parent = build(host, shape={"isolation": "microvm"}).name
    child = build(host, **dockerfile(host, text.format(f"template://{parent}"))).name
    assert Template.get_info(child).default_build.isolation == "microvm"


def test_a_requirement_has_the_kernel_prepared_when_it_is_set_and_at_each_start(start_server):
    server = start_server(pool_size=0, vm_emulation="true", vm_kernel="/absent.deb")

    def attempts():
        return server.log.read_text().count("vm_kernel names /absent.deb")

    Team.create("plain", **server.options)
    assert attempts() == 0
    Team.update("plain", isolation="microvm", **server.options)
    harness.eventually(lambda: attempts() == 1)
    server.stop()
    server.start()
    harness.eventually(lambda: attempts() == 2)


def test_the_pool_keeps_no_container_for_a_team_that_comes_to_require_vms(start_server):
    server = start_server(pool_size=1, vm_emulation="true", vm_kernel="/absent.deb")
    Sandbox.create(**server.options).kill()
    Team.update("default", isolation="microvm", **server.options)
    harness.eventually(lambda: "cannot refill the pool" in server.log.read_text(), 30)
    assert not any((server.data_dir / "sandboxes").iterdir())
