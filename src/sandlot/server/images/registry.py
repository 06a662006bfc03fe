"""Pulling from OCI registries."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import TypeVar

from sandlot.server.errors import InvalidArgument, SandlotError, Unavailable
from sandlot.server.images import documents, manifests
from sandlot.server.images.credentials import Credentials
from sandlot.server.images.manifests import Image, Layer
from sandlot.server.images.patience import Patience
from sandlot.server.images.reference import Reference
from sandlot.server.images.saving import Sink, saving
from sandlot.server.images.session import Busy, Session
from sandlot.server.images.sources import Sources
from sandlot.server.images.web import Unreachable, Web

MAX_RETRIES = 5  # of a failure that may pass
MAX_RESUMES = 50  # of a transfer that gets further each time

_ACCEPT = {"accept": ", ".join(manifests.MEDIA_TYPES)}

Say = Callable[[str], None]
T = TypeVar("T")


class _Cut(Unavailable):
    """A transfer broke, but further on than ever before."""


class Registries:
    def __init__(self, web: Web, mirrors: Sequence[str], insecure: Sequence[str]) -> None:
        self._sources = Sources(mirrors, insecure)
        self._session = lru_cache(maxsize=256)(partial(Session, web))

    async def resolve(
        self, reference: Reference, credentials: Credentials | None, say: Say
    ) -> Image:
        attempt = partial(_resolve, reference)
        return await self._persist(reference, credentials, say, attempt, was_reached=False)

    async def download(
        self,
        reference: Reference,
        credentials: Credentials | None,
        layer: Layer,
        target: Path,
        say: Say,
    ) -> None:
        """The blob as it is stored, verified. If it fails, it leaves no file."""
        async with saving(target) as sink:
            attempt = _Transfer(layer, sink).go_on
            await self._persist(reference, credentials, say, attempt, was_reached=True)

    async def _persist(
        self,
        reference: Reference,
        credentials: Credentials | None,
        say: Say,
        attempt: Callable[[Session], Awaitable[T]],
        was_reached: bool,
    ) -> T:
        """Tries each source in turn, and all again while there is hope.

        There is none for a server that has never been reached: its name is probably wrong.
        """
        patience, retries, resumes = Patience(say), 0, 0
        while True:
            errors: list[SandlotError] = []
            for source in self._sources.of(reference, credentials):
                try:
                    return await attempt(self._session(source))
                except SandlotError as error:
                    errors.append(error)
                    if isinstance(error, _Cut) and resumes < MAX_RESUMES:
                        break
                    if source.is_mirror:
                        say(f"The mirror {source.authority} did not serve {reference}: {error}")

            last = errors[-1]
            # Where the registry is out of reach, as it is without internet, the mirrors decide.
            deciding = errors if isinstance(last, Unreachable) else [last]
            if isinstance(last, _Cut) and resumes < MAX_RESUMES:
                resumes += 1
                say(f"{last}: resuming")
            elif busy := next((each for each in deciding if isinstance(each, Busy)), None):
                await patience.wait_out(busy)
            elif retries < MAX_RETRIES and any(_may_pass(each, was_reached) for each in deciding):
                say(f"{last}: trying again")
                await asyncio.sleep(0.25 * 2**retries)
                retries += 1
            else:
                last.args = (f"cannot pull {reference}: {last}",)
                raise last


def _may_pass(error: SandlotError, was_reached: bool) -> bool:
    return isinstance(error, Unavailable) and (was_reached or not isinstance(error, Unreachable))


async def _document(session: Session, name: str, is_manifest: bool) -> bytes:
    path, headers = (f"manifests/{name}", _ACCEPT) if is_manifest else (f"blobs/{name}", {})
    async with session.get(path, headers) as response:
        return await response.read(documents.MAX_DOCUMENT)


def _advance(search: manifests.Search, raw: bytes | None) -> manifests.Need | Image:
    try:
        return next(search) if raw is None else search.send(raw)
    except StopIteration as end:
        image: Image = end.value
        return image


async def _resolve(reference: Reference, session: Session) -> Image:
    raw = await _document(session, reference.digest or str(reference.tag), True)
    if reference.digest:
        documents.verify(raw, reference.digest, "the image's manifest")
    search = manifests.search(raw)
    step = await asyncio.to_thread(_advance, search, None)
    while isinstance(step, manifests.Need):
        raw = await _document(session, step.digest, step.is_manifest)
        step = await asyncio.to_thread(_advance, search, raw)
    return step


class _Transfer:
    def __init__(self, layer: Layer, sink: Sink) -> None:
        self._layer = layer
        self._sink = sink
        self._giver: Session | None = None  # of the bytes so far, which no other is to continue
        self._furthest = 0

    async def go_on(self, session: Session) -> None:
        layer, sink = self._layer, self._sink
        start = sink.size if session is self._giver and sink.size < layer.size else 0
        headers = {"range": f"bytes={start}-"} if start else {}
        async with session.get(f"blobs/{layer.digest}", headers) as response:
            self._giver = session
            if response.status == 200 or not start:
                await sink.restart()
            elif not response.header("content-range").startswith(f"bytes {start}-"):
                await sink.restart()
                raise Unavailable(f"{response.url.authority} sent the wrong part of a layer")
            try:
                while piece := await response.piece():
                    if sink.size + len(piece) > layer.size:
                        raise InvalidArgument(
                            f"layer {layer.digest} is longer than its stated {layer.size} bytes"
                        )
                    await sink.add(piece)
                if sink.size < layer.size and not response.header("content-length"):
                    raise Unavailable(f"{response.url.authority} sent only part of a layer")
            except Unavailable as error:
                if sink.size <= self._furthest:
                    raise
                self._furthest = sink.size
                raise _Cut(str(error)) from None
        if sink.size < layer.size:
            raise InvalidArgument(f"layer {layer.digest} has {sink.size} bytes, not {layer.size}")
        if (found := f"sha256:{await sink.finish()}") != layer.digest:
            raise InvalidArgument(
                f"a layer has the wrong digest: {found} in place of {layer.digest}"
            )
