"""A tiny soak passes, and each of its checks can fail."""

from dataclasses import replace

import pytest

from bench.soak import gauges
from bench.soak.__main__ import main
from bench.soak.life import EXTRAS, Life
from bench.soak.run import Soak
from tests import harness


@pytest.fixture(autouse=True)
def own_cache(seed, tmp_path, monkeypatch):
    """A soak that fails keeps its log there."""
    monkeypatch.setattr(harness, "CACHE", tmp_path)


def test_every_kind_of_work_comes_through_kills(monkeypatch, capsys):
    for name in EXTRAS:
        monkeypatch.setitem(EXTRAS, name, 0.25)
    status = main(["--lifecycles=14", "--at-once=7", "--kills=2"])
    said, complaints = capsys.readouterr()
    assert status == 0, complaints
    assert "| `kill -9` | 2," in said
    assert not [name for name in (*EXTRAS, "after a kill") if f" 0 {name}" in said], said


def test_what_is_lost_repeated_or_left_fails_it(monkeypatch, capsys):
    async def check(life, check=Life.check):
        sandbox, client = life.sandbox, life.world.clients[0]
        match life.name:
            case "life-0":
                await sandbox.files.remove(next(iter(life.contents.files)))
            case "life-1":
                await sandbox.commands.run("tail -1 lines | tee -a lines")
            case "life-2":
                life.ledger.volume_files[life.world.volumes[0], "lost"] = "acknowledged"
                await client.AsyncSecret.update("secret-0", "twice")
            case "life-3":
                await (await client.AsyncSandbox.create()).kill()
                await sandbox.create_snapshot(mode="filesystem")
        await check(life)

    monkeypatch.setattr(Life, "check", check)
    monkeypatch.setattr(Soak, "settling", 1)
    assert main(["--lifecycles=5", "--at-once=5", "--kills=0"]) == 1
    failures = [x for x in capsys.readouterr().err.splitlines() if x.startswith("FAILED")]
    for words in (
        ("life-0", "FileNotFound"),
        ("life-1", "what commands appended"),
        ("volume-0/lost",),
        ("secret-0", "each version"),
        ("no call was answered with this sandbox",),
        ("left after", "/snapshots/"),
        ("1 rows of snapshots",),
    ):
        assert any(all(word in line for word in words) for line in failures), (words, failures)


@pytest.mark.parametrize(("field", "step"), [("memory", 0.6), ("descriptors", 1)])
def test_steady_growth_fails_it_but_warming_up_does_not(field, step):
    def verdict(values):
        flat = gauges.Reading(*[0] * 9)
        readings = [replace(flat, lifecycles=500 * n, **{field: x}) for n, x in enumerate(values)]
        return [*gauges.growth(readings)]

    assert verdict([0, 50, *[100] * 6]) == []
    (complaint,) = verdict([step * n for n in range(8)])
    assert field in complaint
