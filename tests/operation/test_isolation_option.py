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

TOO_SMALL = "256"  # MiB, the least for a VM


@pytest.fixture(scope="module")
def host(seed, tmp_path_factory):
    data_dir = tmp_path_factory.mktemp("isolation") / f"data-{uuid.uuid4().hex[:8]}"
    with harness.running_server(data_dir, pool_size=0, vm_emulation="true") as server:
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
