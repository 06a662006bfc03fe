"""Creating, finding and deleting volumes."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext
from datetime import UTC, datetime

import pytest
from e2b import AsyncVolume, Volume
from e2b.exceptions import VolumeException, VolumeNotFoundException

from sandlot.server import volumes
from sandlot.server.errors import InvalidArgument, NotFound, WrongState
from sandlot.server.folder import DataFolder
from sandlot.server.settings import Settings
from sandlot.server.store import Store, teams
from sandlot.server.tenancy import Team
from tests.harness import eventually
from tests.volumes.support import MIB, assert_refused, devices


def test_a_volume_is_created_found_and_destroyed(name):
    made = Volume.create(name)
    assert made.name == name
    assert (made.volume_id, name) in [(each.volume_id, each.name) for each in Volume.list()]
    for known_as in (made.volume_id, name):
        info = Volume.get_info(known_as)
        assert (info.volume_id, info.name, info.token) == (made.volume_id, name, made.token)
    made.write_file("/a", "kept")
    assert Volume.connect(name).read_file("/a") == "kept"

    assert Volume.destroy(made.volume_id) is True
    assert Volume.destroy(made.volume_id) is False
    assert name not in [each.name for each in Volume.list()]
    with pytest.raises(VolumeNotFoundException):
        Volume.connect(made.volume_id)
    assert Volume.create(name).list("/") == []


async def test_the_async_client_does_the_same(name):
    made = await AsyncVolume.create(name)
    assert name in [each.name for each in await AsyncVolume.list()]
    volume = await AsyncVolume.connect(made.volume_id)
    await volume.make_dir("/a/b", force=True)
    content = os.urandom(3 * MIB)
    assert (await volume.write_file("/a/b/c", content)).size == len(content)
    stream = await volume.read_file("/a/b/c", format="stream")
    assert b"".join([chunk async for chunk in stream]) == content
    assert (await volume.update_metadata("/a/b/c", mode=0o600)).mode == 0o600
    assert [each.path for each in await volume.list("/a", depth=2)] == ["/a/b", "/a/b/c"]
    await volume.remove("/a")
    assert not await volume.exists("/a")
    assert await AsyncVolume.destroy(made.volume_id)


def test_a_volume_reports_its_size_and_use(server, raw):
    raw.put("/a", bytes(5 * MIB)).raise_for_status()
    detail = server.api.get(f"/volumes/{raw.name}").json()
    assert (detail["sizeMB"], detail["usedMB"], detail["sandboxIDs"]) == (64, 5, [])
    assert (datetime.now(UTC) - datetime.fromisoformat(detail["createdAt"])).total_seconds() < 60
    listed = {key: detail[key] for key in ("volumeID", "name", "sizeMB", "createdAt")}
    assert listed in server.api.get("/volumes").json()


@pytest.mark.parametrize(("asked", "size_mb"), [(None, 10240), (16, 16), (4 << 20, 4 << 20)])
def test_a_new_volume_takes_little_of_the_host(server, name, asked, size_mb):
    made = server.api.post("/volumes", json={"name": name, "sizeMB": asked}).json()
    status = (server.data_dir / f"volumes/{made['volumeID']}.ext4").stat()
    assert (made["sizeMB"], status.st_size) == (size_mb, size_mb * MIB)
    assert status.st_blocks * 512 < 8 * MIB


def test_a_name_is_given_to_one_of_those_who_race_for_it(server, name):
    with ThreadPoolExecutor(6) as threads:
        tries = [threads.submit(server.api.post, "/volumes", json={"name": name}) for _ in range(6)]
    assert sorted(each.result().status_code for each in tries) == [201] + [400] * 5
    with pytest.raises(VolumeException, match="already exists"):
        Volume.create(name)


def test_a_repeated_create_gives_the_same_volume(server, name):
    def create(**body):
        return server.api.post("/volumes", json=body, headers={"Idempotency-Key": name})

    with ThreadPoolExecutor(3) as threads:
        first, *others = threads.map(lambda _: create(name=name), range(3))
    assert [(each.status_code, each.json()) for each in others] == [(201, first.json())] * 2
    assert_refused(create(name=name, sizeMB=32), 409, "different request")
    assert_refused(create(name=f"{name}-2"), 409, "different request")


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({}, "name"),
        ({"name": 1}, "name"),
        *(({"name": bad}, "name") for bad in ("", "a b", "../a", "é", "a\n", "a" * 129)),
        ({"name": "vol_" + "0" * 20}, "id"),
        *(({"name": "a", "sizeMB": bad}, "sizeMB") for bad in (0, 15, 5 << 20, "64", True, 1.5)),
        ({"name": "a", "region": "eu"}, "region"),
    ],
)
def test_a_bad_create_is_refused(server, body, words):
    assert_refused(server.api.post("/volumes", json=body), 400, words)


def test_an_idle_volume_has_no_device_and_a_deleted_one_no_file(server, raw):
    with raw.begun("PUT", "path=/a", 1) as upload:
        eventually(lambda: devices(raw.image))
        upload.sendall(b"a")
        assert upload.recv(4096).startswith(b"HTTP/1.1 201")
    eventually(lambda: not devices(raw.image))
    assert raw.get("/a").text == "a"
    server.api.delete(f"/volumes/{raw.id}").raise_for_status()
    assert list(raw.image.parent.glob(f"{raw.id}*")) == []
    eventually(lambda: not devices(raw.image))
    assert_refused(raw.get("/a"), 404, raw.id)


def test_deleting_a_volume_fails_an_upload_to_it(server, raw):
    with raw.begun("PUT", "path=/a", 3 * MIB) as upload:
        upload.sendall(bytes(2 * MIB))
        eventually(raw.used_mb)
        assert server.api.delete(f"/volumes/{raw.id}").status_code == 204
        upload.sendall(bytes(MIB))
        assert upload.recv(4096).startswith(b"HTTP/1.1 404")
    eventually(lambda: not devices(raw.image))


@pytest.fixture
async def two_teams(tmp_path):
    """Without a server, so that its limits can be made small."""
    folder = DataFolder(tmp_path / "data")
    with folder.lock(), closing(Store(folder.database)) as store:
        for team in "ab":
            store.run_now(teams.put, Team(team, 0))
        catalogue = volumes.Volumes(Settings(volume_mb=16, min_free_disk_mb=0), folder, store)
        yield catalogue, "a", "b"
        await catalogue.close()


async def test_teams_have_their_own_volumes_names_and_count(two_teams, monkeypatch):
    catalogue, ours, theirs = two_teams
    monkeypatch.setattr(volumes, "MAX_VOLUMES", 1)
    our = await catalogue.create(ours, "same", None, "key", nullcontext)
    their = await catalogue.create(theirs, "same", None, "key", nullcontext)
    assert (catalogue.of_team(ours), catalogue.get(theirs, "same")) == ([our], their)
    with pytest.raises(NotFound):
        catalogue.hold(ours, their.id, "sandbox")
    with pytest.raises(NotFound):
        await catalogue.delete(ours, their.id)
    with pytest.raises(InvalidArgument, match="at most 1 volumes"):
        await catalogue.create(ours, "another", None, None, nullcontext)


async def test_a_volume_is_kept_until_its_last_holder_is_released(two_teams):
    catalogue, team, _ = two_teams
    record = await catalogue.create(team, "held", None, None, nullcontext)
    for holder in "aabcde":
        assert catalogue.hold(team, "held", holder) == record
    with pytest.raises(WrongState, match="a, b, c and 2 more"):
        await catalogue.delete(team, "held")
    for holder in "aabcd":
        catalogue.release(holder)
    with pytest.raises(WrongState, match=r": e$"):
        await catalogue.delete(team, "held")
    catalogue.release("e")
    await catalogue.delete(team, "held")
    with pytest.raises(NotFound, match="held"):
        catalogue.hold(team, "held", "a")
