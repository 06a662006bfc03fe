"""The files in deploy/, and the guide to TLS."""

import re
import subprocess
import sys
import textwrap

from sandlot.server import programs
from sandlot.server.builds.dockerfile import plan
from sandlot.server.folder import DataFolder
from sandlot.server.runtime.home import Home
from tests import harness
from tests.integration.cli_support import complaint, output, sandlot
from tests.operation.support import V1, ok
from tests.ports.support import free_ports


async def test_the_images_recipe_parses_and_has_what_the_server_needs():
    recipe = (harness.REPO / "deploy/Dockerfile").read_text()
    sources = await plan.context_sources(await plan.make(recipe, {}, None))
    assert "deploy/entrypoint" in sources
    assert [each for each in sources if not (harness.REPO / each).exists()] == []
    needed = " ".join([*programs.PACKAGES.values(), *programs.LIBRARY_PACKAGES]).split()
    assert set(needed) <= set(recipe.rpartition("\nFROM ")[2].split())


def test_a_new_container_forgets_old_processes_unless_another_has_the_folder(tmp_path):
    def enter():
        (code,) = re.findall(r"python -I -c '(.*?)'", entrypoint, re.DOTALL)
        subprocess.run([sys.executable, "-I", "-c", code], env=variables, check=True)

    entrypoint = (harness.REPO / "deploy/entrypoint").read_text()
    variables = harness.clean_environment() | {"SANDLOT_DATA_DIR": str(tmp_path)}
    with (folder := DataFolder(tmp_path)).lock():
        (home := Home(folder.sandboxes / "a-1")).record("boot", {"": "group"})
        enter()
    assert home.recorded_cgroup("boot") == {"": "group"}
    enter()
    assert home.recorded_cgroup("boot") is None


def test_the_guide_ends_with_a_laptop_that_runs_a_command_over_tls(seed, tmp_path):
    (port,) = free_ports(1)
    guide = (harness.REPO / "docs/deployment.md").read_text().partition("over TLS")[2]
    for ours, theirs in {
        "https://sandboxes.example.com": f"https://localhost:{port}",
        "sandboxes.example.com": "localhost",
        "/etc/sandlot": str(tmp_path),
        "0.0.0.0": "127.0.0.1",
        "= 443": f"= {port}",
        "sudo ": "",
    }.items():
        guide = guide.replace(ours, theirs)
    certify, chosen, *_ = map(textwrap.dedent, re.findall(r"```\n(.*?) *```", guide, re.DOTALL))
    subprocess.run(["sh", "-ec", certify], check=True, capture_output=True)
    (tmp_path / "sandlot.toml").write_text(chosen)
    environment = {"SANDLOT_CONFIG": str(tmp_path / "sandlot.toml")}
    data_dir = tmp_path / "data-guide"
    with harness.running_server(data_dir, pool_size=0, environment=environment) as server:
        ok(server.api.post(f"{V1}/teams", json={"name": "research"}))
        key = ok(server.api.post(f"{V1}/keys", json={"team": "research"}))["key"]

        laptop = harness.clean_environment() | {"XDG_CONFIG_HOME": str(tmp_path / "laptop")}
        login = "auth", "login", f"https://localhost:{port}"
        assert "SSL_CERT_FILE" in complaint(sandlot(*login, input=key, env=laptop))
        laptop["SSL_CERT_FILE"] = str(tmp_path / "cert.pem")
        output(*login, input=key, env=laptop)
        assert output("run", "python3", "-c", "print(6 * 7)", env=laptop) == "42\n"
        ended = ok(server.api.get(f"{V1}/events", params={"allTeams": True, "type": "sandbox"}))
        assert {each["teamID"] for each in ended} == {"research"}
