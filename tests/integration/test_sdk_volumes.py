"""`Volume` and `AsyncVolume`."""

import hashlib
import os
import tracemalloc
import uuid

import e2b
import pytest

import sandlot
from sandlot import AsyncSandbox, AsyncVolume, Sandbox, Volume, VolumeException

MIB = 1 << 20


@pytest.fixture
def name(server):
    yield (name := f"v{uuid.uuid4().hex[:8]}")
    Volume.destroy(name)


@pytest.mark.parametrize("sdk", [e2b, sandlot], ids=["e2b", "sandlot"])
def test_a_program_for_e2b_gets_the_same_results_and_errors(sdk, name):
    volume = sdk.Volume.create(name)
    assert sdk.VolumeInfo(volume.volume_id, name) in sdk.Volume.list()
    assert sdk.Volume.get_info(volume.volume_id).token == volume.token
    assert volume.make_dir("/a/b", force=True).type is sdk.VolumeFileType.DIRECTORY
    written = volume.write_file("/a/b/é &?.txt", "café", uid=0, mode=0o600)
    assert (written.name, written.size, written.uid, written.mode) == ("é &?.txt", 5, 0, 0o600)
    assert written.mtime.tzinfo

    again = sdk.Volume.connect(volume.volume_id)
    assert [each.path for each in again.list("/a", depth=2)] == ["/a/b", written.path]
    assert again.update_metadata(written.path, mode=0o640) == again.get_info(written.path)
    assert again.read_file(written.path) == "café"
    content = again.read_file(written.path, format="bytes")
    assert type(content) is bytes
    assert b"".join(again.read_file(written.path, format="stream")) == content
    for refused in (lambda: sdk.Volume.create(name), lambda: volume.write_file(written.path, "")):
        with pytest.raises(sdk.VolumeException, match="already exists"):
            refused()
    assert volume.write_file(written.path, b"", force=True).size == 0

    volume.remove("/a")
    assert not volume.exists("/a")
    for call in (volume.read_file, volume.list, volume.get_info, volume.remove):
        with pytest.raises(sdk.VolumePathNotFoundException):
            call("/a")
    assert [sdk.Volume.destroy(volume.volume_id) for _ in range(2)] == [True, False]
    with pytest.raises(sdk.VolumeNotFoundException):
        sdk.Volume.connect(volume.volume_id)


def test_a_refusal_says_what_to_do(name):
    volume = Volume.create(name, size_mb=16)
    volume.make_dir("folder")
    refusals = [
        (lambda: Volume.create(name), "already_exists", "create", "Volume.connect"),
        (lambda: Volume.create("a b"), "invalid_argument", "create", "argument"),
        (lambda: volume.make_dir("folder"), "already_exists", "make_dir", "another name"),
        (lambda: volume.write_file("big", bytes(32 * MIB)), "no_space", "write_file", "size_mb"),
    ]
    for call, code, operation, hint in refusals:
        with pytest.raises(VolumeException) as caught:
            call()
        assert (caught.value.code, caught.value.operation) == (code, f"Volume.{operation}")
        assert hint in caught.value.hint
    assert not volume.exists("big")
    assert not Volume.destroy("..")
    with pytest.raises(sandlot.VolumeNotFoundException):
        Sandbox.create(volume_mounts={"/data": "missing"})


def test_a_large_file_goes_both_ways_in_flat_memory(name):
    volume, piece = Volume.create(name, size_mb=128), os.urandom(MIB)
    digest = hashlib.sha256()
    tracemalloc.start()
    try:
        volume.write_file("big", (piece for _ in range(64)))
        with volume.read_file("big", "stream") as pieces:
            for each in pieces:
                digest.update(each)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 16 * MIB
    assert digest.digest() == hashlib.sha256(piece * 64).digest()
    info = Volume.get_info(name)
    assert 64 <= info.used_mb < info.size_mb == 128


def test_a_token_is_enough_and_a_client_keeps_to_its_server(server, name, monkeypatch):
    monkeypatch.setenv("SANDLOT_URL", "http://127.0.0.1:1")
    monkeypatch.delenv("SANDLOT_API_KEY")
    volume = sandlot.Sandlot(api_url=server.url, api_key=server.key).Volume.create(name)
    volume.write_file("note", "hello")
    lent = Volume(volume.volume_id, name, volume.token)
    assert lent.read_file("note", api_url=server.url) == "hello"
    with pytest.raises(sandlot.AuthenticationException):
        volume.read_file("note", token="wrong")
    monkeypatch.undo()


async def test_sandboxes_share_a_volume_and_one_may_only_read_it(name):
    volume = await AsyncVolume.create(name)

    async def pieces():
        yield b"from outside\n"

    await volume.write_file("note", pieces())
    read_only = {"/in": {"volume": name, "read_only": True}}
    async with (
        await AsyncSandbox.create(volume_mounts={"/data": volume}) as writer,
        await AsyncSandbox.create(volume_mounts=read_only) as reader,
    ):
        await writer.commands.run("echo from inside >> /data/note")
        assert await reader.files.read("/in/note") == "from outside\nfrom inside\n"
        with pytest.raises(sandlot.CommandExitException, match="Read-only"):
            await reader.commands.run("touch /in/other")
        assert [Sandbox.get_info(each.sandbox_id).volume_mounts for each in (writer, reader)] == [
            [{"name": name, "path": "/data"}],
            [{"name": name, "path": "/in", "read_only": True}],
        ]
        holders = (await AsyncVolume.get_info(name)).sandbox_ids
        assert sorted(holders) == sorted([writer.sandbox_id, reader.sandbox_id])
        with pytest.raises(VolumeException, match="in use"):
            await AsyncVolume.destroy(name)
    stream = await volume.read_file("note", "stream")
    assert b"".join([piece async for piece in stream]).endswith(b"inside\n")
