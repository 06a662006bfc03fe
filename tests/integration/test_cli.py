import os
import shlex
import socket
import stat
import subprocess

import pytest

import sandlot
from sandlot.server import programs
from tests import harness

# In a user namespace with no ids mapped, the command is nobody but can still read root's Python.
AS_NOBODY = ("unshare", "--user")


def cli(*arguments, through=(), **variables):
    return subprocess.run(
        [*through, *harness.SANDLOT, *arguments],
        env=harness.clean_environment() | {"SANDLOT_CONFIG": os.devnull} | variables,
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
    )


def complaint(result):
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith("sandlot: "), result.stderr
    return result.stderr


def exports(result):
    assert result.returncode == 0, result.stderr
    lines = [shlex.split(line) for line in result.stdout.splitlines()]
    assert {word for word, _ in lines} == {"export"}
    return dict(assignment.split("=", 1) for _, assignment in lines)


@pytest.fixture
def path_without_unshare(tmp_path):
    folder = tmp_path / "bin"
    folder.mkdir()
    for name in programs.PACKAGES.keys() - {"unshare"}:
        (folder / name).symlink_to(programs.find(name))
    return str(folder)


def test_version_is_printed():
    assert cli("--version").stdout == f"sandlot {sandlot.__version__}\n"


def test_env_points_every_client_at_the_local_server(server):
    assert exports(cli("env", f"--data-dir={server.data_dir}")) == {
        "SANDLOT_URL": server.url,
        "SANDLOT_API_KEY": server.key,
        "E2B_API_URL": server.url,
        "E2B_SANDBOX_URL": server.url,
        "E2B_VOLUME_API_URL": server.url,
        "E2B_DOMAIN": f"localhost:{server.port}",
        "E2B_API_KEY": server.key,
    }


def test_env_finds_the_data_folder_by_variable_or_settings_file(server, tmp_path):
    config = tmp_path / "sandlot.toml"
    config.write_text(f'data-dir = "{server.data_dir}"')
    assert exports(cli("env", SANDLOT_CONFIG=config)) == server.env
    assert exports(cli("env", SANDLOT_DATA_DIR=server.data_dir)) == server.env


def test_env_describes_a_remote_server_and_quotes_its_key():
    key = "it's $HOME; `id`"
    found = exports(cli("env", SANDLOT_URL="https://box.invalid:8443/", SANDLOT_API_KEY=key))
    assert found["E2B_API_URL"] == found["E2B_SANDBOX_URL"] == "https://box.invalid:8443"
    assert (found["E2B_DOMAIN"], found["E2B_API_KEY"]) == ("box.invalid:8443", key)


def test_env_prefers_a_named_data_folder_to_a_remote_server(server):
    result = cli("env", f"--data-dir={server.data_dir}", SANDLOT_URL="https://box.invalid")
    assert exports(result) == server.env


def test_env_needs_the_key_of_a_remote_server():
    assert "Set SANDLOT_API_KEY" in complaint(cli("env", SANDLOT_URL="https://box.invalid"))


@pytest.mark.parametrize("url", ["box.invalid:8700", "http://", "http://[::1", "http://box:port"])
def test_env_refuses_what_is_not_a_url(url):
    assert "is not a URL" in complaint(cli("env", SANDLOT_URL=url, SANDLOT_API_KEY="key"))


def test_env_says_how_to_start_a_server_when_there_is_none(tmp_path):
    assert "sudo sandlot start" in complaint(cli("env", f"--data-dir={tmp_path}"))


@pytest.mark.parametrize("content", [b"", b"\xff\xfe"])
def test_env_refuses_a_damaged_key_file(tmp_path, content):
    (tmp_path / "url").write_text("http://127.0.0.1:1\n")
    (tmp_path / "api-key").write_bytes(content)
    assert "api-key is damaged" in complaint(cli("env", f"--data-dir={tmp_path}"))


def test_doctor_passes_beside_a_running_server_and_leaves_nothing(server):
    before = set(server.data_dir.iterdir())
    result = cli("doctor", f"--data-dir={server.data_dir}")
    assert result.returncode == 0, result.stdout + result.stderr
    assert "ok   sandbox: started one" in result.stdout
    assert set(server.data_dir.iterdir()) == before


def test_doctor_names_the_package_of_a_missing_program(tmp_path, path_without_unshare):
    result = cli("doctor", f"--data-dir={tmp_path}", PATH=path_without_unshare)
    assert result.returncode == 1
    assert "fail programs: not installed: unshare\n" in result.stdout
    assert "sudo apt-get install util-linux" in result.stdout


def test_doctor_tells_an_ordinary_user_to_use_sudo(tmp_path):
    result = cli("doctor", f"--data-dir={tmp_path}", through=AS_NOBODY)
    assert result.returncode == 1
    assert "fail root" in result.stdout
    assert "with sudo" in result.stdout


def test_serve_names_the_package_of_a_missing_program(tmp_path, path_without_unshare):
    result = cli("serve", f"--data-dir={tmp_path}", "--port=0", PATH=path_without_unshare)
    assert "sudo apt-get install util-linux" in complaint(result)


def test_serve_tells_an_ordinary_user_to_use_sudo(tmp_path):
    result = cli("serve", f"--data-dir={tmp_path}", "--port=0", through=AS_NOBODY)
    assert "with sudo" in complaint(result)


def test_serve_refuses_a_bad_setting_before_it_makes_anything(tmp_path):
    result = cli("serve", f"--data-dir={tmp_path}/data", "--port=0", SANDLOT_POOL_SIZE="-1")
    assert "SANDLOT_POOL_SIZE" in complaint(result)
    assert list(tmp_path.iterdir()) == []


def test_serve_takes_flags_over_variables_over_the_file(start_server, tmp_path):
    config = tmp_path / "sandlot.toml"
    config.write_text("default_cpus = 1\ndefault_memory_mb = 100")
    # The harness gives the port as a flag.
    server = start_server(config=config, default_memory_mb=200, port="not a port")
    created = server.api.post("/sandboxes", json={"templateID": "base"}).json()
    info = server.api.get(f"/sandboxes/{created['sandboxID']}").json()
    assert (info["cpuCount"], info["memoryMB"]) == (1, 200)


def test_a_second_server_on_one_data_folder_is_refused_and_harms_nothing(server, sandbox):
    result = cli("serve", f"--data-dir={server.data_dir}", "--port=0")
    assert "another server is using the data folder" in complaint(result)
    assert sandbox.commands.run("echo alive").stdout == "alive\n"


def test_a_port_in_use_is_reported_before_the_template_is_built(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = cli("serve", f"--data-dir={tmp_path}", f"--port={taken.getsockname()[1]}")
    assert "Address already in use" in complaint(result)
    assert "--port" in result.stderr


def test_the_key_file_belongs_only_to_the_user_who_ran_sudo(start_server):
    server = start_server(environment={"SUDO_UID": "4321"})
    status = (server.data_dir / "api-key").stat()
    assert (status.st_uid, stat.S_IMODE(status.st_mode)) == (4321, 0o600)

    result = cli("env", f"--data-dir={server.data_dir}", through=AS_NOBODY)
    assert "api-key belongs to another user" in complaint(result)


def test_the_key_survives_a_restart_until_its_file_is_deleted(start_server):
    server = start_server()
    first = server.key
    server.stop()
    assert server.start().key == first
    assert server.api.get("/sandboxes").status_code == 200

    server.stop()
    (server.data_dir / "api-key").unlink()
    assert server.start().key != first
    assert server.api.get("/sandboxes").status_code == 200
    assert server.api.get("/sandboxes", headers={"X-API-Key": first}).status_code == 401
