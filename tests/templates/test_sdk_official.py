"""E2B's own SDK and CLI build templates here. Installing the CLI needs npm's registry."""

import json
import os
import subprocess
import uuid

import e2b
import pytest

import sandlot
from tests import harness


@pytest.fixture
def name(server):
    name = f"e2b-{uuid.uuid4().hex[:8]}"
    yield name
    sandlot.Template.delete(name)


@pytest.fixture
def site(tmp_path, name):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/index.html").write_text(name)
    return tmp_path


@pytest.mark.parametrize("sdk", [e2b, sandlot], ids=["e2b", "sandlot"])
def test_one_program_builds_and_starts_a_service_with_either_import(sdk, site, name, capsys):
    template = (
        sdk.Template(file_context_path=site)
        .from_base_image()
        .set_workdir("/home/user/www")
        .copy("site", ".")
        .run_cmd(["echo ' built' >> index.html", "expr 6 '*' 7000"])
        .set_start_cmd("python -m http.server 8000", sdk.wait_for_url("http://localhost:8000"))
    )
    logger = sdk.default_build_logger()
    build = sdk.Template.build(template, name, memory_mb=256, on_build_logs=logger)
    assert "42000" in capsys.readouterr().out
    with sdk.Sandbox.create(name) as sandbox:
        assert sandbox.commands.run("curl -s localhost:8000").stdout == f"{name} built\n"
    assert sdk.Template.get_build_status(build).status == sdk.TemplateBuildStatus.READY
    assert sdk.Template.assign_tags(name, "v1").build_id == build.build_id
    assert sdk.Template.get_info(name).default_build.memory_mb == 256
    [listed] = sdk.Template.list_builds(name).next_items()
    assert sorted(listed.tags) == ["default", "v1"]
    assert build.template_id in [each.template_id for each in sdk.Template.list().next_items()]
    assert (sdk.Template.delete(name), sdk.Template.exists(name)) == (True, False)


async def test_the_async_sdk_builds_a_dockerfile_and_hears_of_a_failure(site, name):
    template = e2b.AsyncTemplate(site).from_dockerfile("FROM e2bdev/base\nCOPY site/*.html /www/")
    await e2b.AsyncTemplate.build(template, name)
    with pytest.raises(e2b.BuildException, match="exit 3"):
        await e2b.AsyncTemplate.build(template.run_cmd("exit 3"), name)
    async with await e2b.AsyncSandbox.create(name) as sandbox:
        assert await sandbox.files.read("/www/index.html") == name


@pytest.fixture
def official_cli(server, site):
    variables = server.env | {"PATH": os.environ["PATH"], "HOME": site, "NO_UPDATE_NOTIFIER": "1"}

    def run(*arguments):
        command = ["node", harness.REPO / "sdk-js/node_modules/.bin/e2b", "template", *arguments]
        result = subprocess.run(
            command, env=variables, cwd=site, input="", capture_output=True, text=True, check=False
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    return run


def test_the_official_cli_creates_publishes_lists_and_deletes(official_cli, site, name):
    (site / "Dockerfile").write_text(
        "FROM e2bdev/base\nCOPY site /www\nRUN echo ! >> /www/index.html"
    )
    official_cli("create", name, "--memory-mb", "512")
    with e2b.Sandbox.create(name) as sandbox:
        assert sandbox.files.read("/www/index.html") == f"{name}!\n"
    official_cli("publish", name, "--yes")
    listed = json.loads(official_cli("list", "--format", "json"))
    [ours] = [each for each in listed if name in each["aliases"]]
    assert (ours["public"], ours["memoryMB"]) == (True, 512)
    official_cli("delete", name, "--yes")
    assert not e2b.Template.exists(name)
