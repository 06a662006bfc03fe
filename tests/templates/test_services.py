"""Start and ready commands, from saved memory and without it."""

from contextlib import suppress

import pytest
from e2b import Sandbox, Volume, wait_for_port

from tests.harness import eventually
from tests.templates.building import build, dockerfile, start, step

SERVICE = {
    "startCmd": "echo $(cat /proc/sys/kernel/random/uuid) $A > id; exec python -m http.server",
    "readyCmd": wait_for_port(8000).get_cmd(),
}


def visit(server, template, **options):
    """What tells one run of the start command from another."""
    with Sandbox.create(template, **server.options, **options) as sandbox:
        run, variable = sandbox.commands.run("curl -sf localhost:8000/id").stdout.split()
        assert variable == "built"
        return run


def test_sandboxes_begin_with_the_service_that_the_build_saved(start_server):
    server = start_server(pool_size=1)
    built = build(server, step("ENV", "A", "built"), **SERVICE)
    runs = {visit(server, built.name), visit(server, built.name, memory_mb=256, cpu_count=1)}
    server.stop()
    server.start()
    assert {visit(server, built.name)} == runs
    with Sandbox.create(built.name, **server.options) as sandbox:
        server.api.post(f"/sandboxes/{sandbox.sandbox_id}/pause", json={"hibernate": True})
        assert sandbox.connect().commands.run("curl -sf localhost:8000/id").exit_code == 0

    child = build(server, "true", fromTemplate=built.name)
    volume = Volume.create("data", api_url=server.url, api_key=server.key)
    runs.add(visit(server, built.name, volume_mounts={"/v": volume}))
    for image in server.data_dir.glob(f"services/{child.id}/memory/core-*"):
        image.write_bytes(b"damaged")
    assert len(runs | {visit(server, child.name)}) == 3
    assert "must start afresh" in server.log.read_text()

    for each in (built, child):
        server.api.delete(f"/templates/{each.name}").raise_for_status()
    assert list((server.data_dir / "services").iterdir()) == []


def test_without_criu_the_service_is_started_ahead_in_the_pool(start_server):
    server = start_server(pool_size=1, criu="/bin/false")
    built = build(server, step("ENV", "A", "built"), **SERVICE)
    assert "will be started for each sandbox" in built.log

    def pooled():
        for state in (each for group in groups for each in group.glob("*/*freeze*")):
            with suppress(OSError):
                if state.read_text().strip() in ("1", "FROZEN"):
                    return state.parent.name.partition("-")[0]
        return None

    groups = server.cgroups()
    ahead = eventually(pooled)
    with Sandbox.create(built.name, **server.options) as sandbox:
        assert sandbox.sandbox_id == ahead
        first = sandbox.commands.run("curl -sf localhost:8000/id").stdout.split()[0]
    assert len({first, visit(server, built.name), visit(server, built.name)}) == 3


def test_a_start_command_that_fails_fails_the_build_with_its_output(server):
    failed = start(server, startCmd="echo no database; exit 4", readyCmd="false")
    assert "the start command failed: exit status 4\n  | " in failed.failure()
    assert "no database" in failed.reason["message"]
    assert failed.reason["step"] == "finalize"


@pytest.mark.parametrize(
    ("lines", "up"),
    [
        ('ENTRYPOINT ["python", "-m"]\nCMD ["http.server"]', True),
        ("CMD sleep 1.5; python -m http.server\nHEALTHCHECK CMD curl -f localhost:8000", True),
        ('ENTRYPOINT [""]\nCMD ["python", "-m", "http.server"]', True),
        ("CMD exit 1", False),
    ],
)
def test_a_dockerfiles_own_command_is_its_service_if_it_runs(server, lines, up):
    built = build(server, **dockerfile(server, f"FROM e2bdev/base\n{lines}"))
    assert ("without the Dockerfile's CMD" in built.log) != up
    with Sandbox.create(built.name) as sandbox:
        assert sandbox.commands.run("ps -o user= -C python || true").stdout.split() == ["root"] * up
        assert ("passwd" in sandbox.commands.run("curl -s localhost:8000/etc/; :").stdout) == up
