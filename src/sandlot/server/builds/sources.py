"""Files from outside, as layers: images, archives of images, build contexts and downloads."""

import asyncio
import stat
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

from sandlot.server.builds import actions
from sandlot.server.builds.cache import UPLOAD, Cache, key_of
from sandlot.server.builds.job import Job, Made
from sandlot.server.builds.recipe import Recipe
from sandlot.server.builds.stage import Stage
from sandlot.server.errors import InvalidArgument, NotFound, TooLarge
from sandlot.server.images.credentials import Credentials
from sandlot.server.images.manifests import Image, Layer
from sandlot.server.images.reference import Reference
from sandlot.server.layers import workers
from sandlot.server.layers.editor import Editor
from sandlot.server.layers.erofs import Meta
from sandlot.server.layers.workers import BUILDS, LAYERS, Output
from sandlot.server.model import MIB

T = TypeVar("T")


def upload_key(team_id: str | None, files_hash: str) -> str:
    return key_of(team_id, UPLOAD, files_hash)


def _image(stored: Any) -> Image:
    return Image(stored["config"], tuple(Layer(**each) for each in stored["layers"]))


@contextmanager
def _blamed(subject: str) -> Iterator[None]:
    try:
        yield
    except (InvalidArgument, TooLarge) as error:
        raise type(error)(f"{subject} was refused: {error}") from None


async def _unpack(job: Job, archive: Path, part: Layer, purpose: str) -> Made:
    async with job.tools.turns("unpacking"):
        with job.draft() as draft:
            has_files = await workers.run(
                LAYERS,
                "unpack_an_archive",
                archive=archive,
                offset=part.offset,
                size=part.size,
                purpose=purpose,
                digests=[part.digest if part.offset else "", part.diff_id],
                target=Output(draft),
                max_bytes=job.room(),
            )
            return await job.keep(draft) if has_files else None, None


async def _stage(job: Job, image: Image, fetch: Callable[[Layer], Awaitable[Made]]) -> Stage:
    """A layer is known by the digest of its tar, however it was compressed or carried."""

    async def one(layer: Layer) -> str | None:
        async def make() -> Made:
            with _blamed(f"the layer {(layer.digest or layer.diff_id)[:19]}"):
                return await fetch(layer)

        return (await job.memo(("layer", layer.diff_id), make, forcible=False)).blob

    tasks = [asyncio.create_task(one(layer)) for layer in image.layers]
    try:
        layers = tuple(filter(None, await asyncio.gather(*tasks)))
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    pairs = (each.partition("=") for each in image.config.get("Env", ()))
    env = {name: value for name, _, value in pairs if name}
    return await actions.shallow(job, Stage(layers, key_of(layers)).with_env(env))


async def pull(
    job: Job, reference: Reference, credentials: Credentials | None
) -> tuple[Stage, dict[str, Any]]:
    """With the image's configuration. As in Docker, a tag is looked up again only by force."""
    registries, say = job.tools.registries, job.log.note

    async def resolve() -> Made:
        return None, asdict(await registries.resolve(reference, credentials, say))

    async def fetch(layer: Layer) -> Made:
        if layer.size > (room := job.room()):
            raise TooLarge(f"it is larger than {room // MIB:,} MiB")
        async with job.tools.turns(job.team_id, reference.registry):
            say(f"fetching {layer.digest[:19]}, {layer.size / MIB:,.1f} MiB")
            with job.draft() as blob:
                await registries.download(reference, credentials, layer, blob, say)
                return await _unpack(job, blob, layer, "layer")

    entry = await job.memo(("image", str(reference)), resolve)
    image = _image(entry.value)
    try:
        return await _stage(job, image, fetch), image.config
    except (NotFound, InvalidArgument, TooLarge):  # its tag may lead to a sound image next time
        await job.tools.cache.forget([entry.key])
        raise


def uploads(cache: Cache, team_id: str | None, recipe: Recipe) -> dict[str, str]:
    """The digests of those that it names, and that are there."""
    hashes = (getattr(each, "files_hash", None) for each in (recipe.base, *recipe.steps))
    found = {each: cache.get(upload_key(team_id, each)) for each in hashes if each}
    return {files_hash: entry.blob for files_hash, entry in found.items() if entry and entry.blob}


def _uploaded(job: Job, files_hash: str) -> str:
    if files_hash not in job.uploads:
        raise NotFound(f"the files {files_hash[:12]} were not uploaded, or have expired")
    return job.uploads[files_hash]


async def _or_forget(job: Job, files_hash: str, work: Awaitable[T]) -> T:
    """So that the client sends it again, in case it was damaged on its way."""
    try:
        return await work
    except (InvalidArgument, TooLarge):
        await job.tools.cache.forget([upload_key(job.team_id, files_hash)])
        raise


async def archive(job: Job, files_hash: str, wanted: str | None) -> tuple[Stage, dict[str, Any]]:
    blob = _uploaded(job, files_hash)

    async def decompress() -> Made:
        with job.draft() as draft, _blamed("the archive"):
            was_compressed = await workers.run(
                BUILDS,
                "decompress_an_archive",
                archive=job.tools.cache.path(blob),
                target=Output(draft),
                max_bytes=job.room(),
            )
            return await job.keep(draft) if was_compressed else blob, None

    async def load() -> tuple[Stage, dict[str, Any]]:
        entry = await job.memo(("plain", blob), decompress, forcible=False, shown=False)
        plain = job.tools.cache.path(entry.blob or blob)

        async def survey() -> Made:
            return None, await workers.run(
                BUILDS, "survey_an_archive", archive=plain, wanted=wanted
            )

        entry = await job.memo(("survey", blob, wanted), survey, forcible=False, shown=False)
        image = _image(entry.value)
        return await _stage(job, image, lambda x: _unpack(job, plain, x, "layer")), image.config

    return await _or_forget(job, files_hash, load())


async def context(job: Job, files_hash: str | None) -> tuple[str, ...]:
    if files_hash is None:
        return ()
    blob = _uploaded(job, files_hash)
    path = job.tools.cache.path(blob)

    async def make() -> Made:
        with _blamed("the build's context"):
            return await _unpack(job, path, Layer("", path.stat().st_size, ""), "context")

    unpacking = job.memo(("context", blob), make, forcible=False, shown=False)
    layer = (await _or_forget(job, files_hash, unpacking)).blob
    return (layer,) if layer else ()


async def download(job: Job, url: str, name: str, sha256: str | None) -> tuple[str, ...]:
    """A layer with that one file. Only a checksum says that it need not be fetched again."""

    async def make() -> Made:
        with job.draft() as path:
            got = await job.tools.web.download(url, path, job.room())
            if sha256 not in (None, got.sha256):
                raise InvalidArgument(f"its SHA-256 should be {sha256}, and is {got.sha256}")

            def add(editor: Editor) -> None:
                meta = Meta(stat.S_IFREG | 0o600, mtime_ns=(got.modified or 0) * 10**9)
                with path.open("rb") as file:
                    editor.writer.file((name,), meta, path.stat().st_size, file.read)

            return await actions.new_layer(job, (), add), None

    if sha256:
        layer = (await job.memo(("download", name, sha256), make, shown=False)).blob
    else:
        layer, _ = await make()
    return (layer,) if layer else ()
