"""The blob stores, and the shelf over them."""

import errno
import hashlib
import os
from contextlib import closing
from dataclasses import replace

import pytest

from sandlot._local import SetupError
from sandlot.server.blobs import stores
from sandlot.server.errors import Unavailable
from sandlot.server.model import Rest, System
from sandlot.server.sandboxes import states
from sandlot.server.shelf import Shelf
from sandlot.server.store import teams
from sandlot.server.store.postgres import SharedStore
from sandlot.server.templates.catalogue import Templates
from sandlot.server.tenancy import Team
from tests.cluster.services import S3_ENV
from tests.unit.test_store import BUILD, RECORD

pytestmark = pytest.mark.xdist_group("storage")


@pytest.fixture(autouse=True)
def credentials(monkeypatch):
    for name, value in S3_ENV.items():
        monkeypatch.setenv(name, value)


@pytest.fixture(params=["folder", "s3"])
def blobs(request, tmp_path, s3):
    (tmp_path / "blobs").mkdir()
    url = s3.new_prefix() if request.param == "s3" else str(tmp_path / "blobs")
    return stores.at(url, s3.endpoint)


@pytest.fixture
def store(postgres):
    with closing(SharedStore(postgres.new_database(), "node")) as store:
        yield store


@pytest.fixture
def shelf(blobs, store, tmp_path):
    (tmp_path / "scratch").mkdir()
    yield Shelf(blobs, store, tmp_path / "scratch")
    assert not [*(tmp_path / "scratch").iterdir()]


def blob(folder, content):
    (path := folder / hashlib.sha256(content).hexdigest()).write_bytes(content)
    return path


@pytest.mark.parametrize("size", [0, 1, (20 << 20) + 1], ids=["empty", "tiny", "in parts"])
def test_a_blob_comes_back_until_it_is_deleted(blobs, tmp_path, size):
    file, copy = blob(tmp_path, content := os.urandom(size)), tmp_path / "copy"
    assert not blobs.has(file.name)
    blobs.put(file.name, file)
    assert blobs.has(file.name)
    blobs.get(file.name, copy)
    assert copy.read_bytes() == content
    for _ in range(2):
        blobs.delete(file.name)
    with pytest.raises(FileNotFoundError):
        blobs.get(file.name, copy)
    assert (blobs.has(file.name), copy.exists()) == (False, False)


async def test_a_damaged_or_missing_blob_is_named_and_leaves_nothing(blobs, shelf, tmp_path):
    (wanted := blob(tmp_path, b"right")).unlink()
    with pytest.raises(Unavailable, match="lacks a part"):
        await shelf.fetch(wanted)
    blobs.put(wanted.name, blob(tmp_path, b"wrong"))
    with pytest.raises(OSError, match="damaged") as caught:
        blobs.get(wanted.name, wanted)
    assert caught.value.errno == errno.EBADMSG
    for fetch in (shelf.fetch(wanted), shelf.fetch_folder(wanted.name, wanted)):
        with pytest.raises(Unavailable, match="damaged copy"):
            await fetch
    assert not wanted.exists()


async def test_a_folder_keeps_its_holes(shelf, tmp_path):
    (tmp_path / "from/inner").mkdir(parents=True)
    with (tmp_path / "from/inner/disk").open("wb") as file:
        file.seek(4 << 30)
        file.write(b"end")
    await shelf.fetch_folder(await shelf.put_folder(tmp_path / "from"), tmp_path / "to")
    with (tmp_path / "to/inner/disk").open("rb") as file:
        assert os.fstat(file.fileno()).st_blocks < 1000
        file.seek((4 << 30) - 1)
        assert file.read() == b"\0end"


async def test_only_what_nothing_names_is_collected(blobs, store, shelf, tmp_path):
    *named, stray = [await shelf.put(blob(tmp_path, bytes([n]))) for n in range(5)]
    layer, agent, trust, archive = named
    store.run_now(teams.put, Team("team", 0))
    Templates(store).add_at_start(build := replace(BUILD, layers=(layer,)))
    store.run_now(states.begin, record := replace(RECORD, system=System(build, agent, trust, 64)))
    store.run_now(states.set_archive, store.run_now(states.pause, record, Rest.STOPPED), archive)
    await shelf.collect()
    assert blobs.has(stray), "a row may be about to name it"
    await shelf.collect(grace=0)
    assert [each for each in (*named, stray) if blobs.has(each)] == named


def test_s3s_refusals_are_failures_and_not_absence(s3, tmp_path, monkeypatch):
    file = blob(tmp_path, b"content")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "another")
    monkeypatch.setattr("boto3.DEFAULT_SESSION", None)  # which has read the right one
    blobs = stores.at(s3.new_prefix(), s3.endpoint)
    for attempt in (lambda: blobs.has(file.name), lambda: blobs.put(file.name, file)):
        with pytest.raises(OSError, match=r"S3 (refused|failed)"):
            attempt()


@pytest.mark.parametrize("url", ["", "s3://", "relative", "/no/such/folder", "ftp://localhost/x"])
def test_a_wrong_url_is_refused(url):
    with pytest.raises(SetupError, match="blobs_url"):
        stores.at(url, None)
