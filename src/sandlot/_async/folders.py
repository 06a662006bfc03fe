"""Whole folders, through the sandbox's own tar. As a command's input and output, they resume."""

import os
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from sandlot._async import processes
from sandlot._async.link import AsyncLink
from sandlot._async.native.backend import iterate_blocking, run_blocking
from sandlot._async.output import AsyncOutput
from sandlot._shared import process_messages as wire
from sandlot._shared.call import Call
from sandlot._shared.collector import End
from sandlot._shared.encoding import encoded
from sandlot._shared.entries import TransferProgress, TransferResult
from sandlot._shared.ignore import Ignore
from sandlot._shared.packing import Archive
from sandlot._shared.unpacking import UnsafeArchive, unpack
from sandlot.exceptions import (
    NotEnoughSpaceException,
    NotFoundException,
    SandboxException,
    SandlotException,
)

Progress = Callable[[TransferProgress], object] | None

_PIECE = 1 << 20
_MAX_COMPLAINTS = 64 << 10
# GNU tar's status is 1 after these, and the archive is sound.
_HARMLESS = re.compile("changed as we read it|removed before we read it|socket ignored")


@contextmanager
def _explained(call: Call) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        hint = "Check the local folder's permissions and free space."
        raise call.error(SandboxException, str(error), code="local_files", hint=hint) from error
    except UnsafeArchive as error:
        message = f"the sandbox sent an archive that is refused: {error}"
        hint = (
            "Download less, or raise `max_bytes`. A bad name means that its tar was tampered with."
        )
        raise call.error(SandboxException, message, code="bad_archive", hint=hint) from None


def _ignoring(call: Call, patterns: str | Iterable[str]) -> Ignore:
    try:
        return Ignore(patterns)
    except (ValueError, TypeError) as error:
        raise call.invalid(f"`ignore` is not usable: {error}") from None


async def survey(
    call: Call, folder: str | os.PathLike[str], ignore: str | Iterable[str]
) -> Archive:
    if not await run_blocking(os.path.isdir, folder):
        hint = "For one file, use `files.write`."
        raise call.invalid(f"{os.fspath(folder)!r} is not a folder on this machine", hint=hint)
    with _explained(call):
        return await run_blocking(Archive, Path(folder), _ignoring(call, ignore))


async def _tar(
    link: AsyncLink, call: Call, args: list[str], cwd: str, user: str | None
) -> AsyncOutput:
    request = encoded(
        call, wire.start, ["tar", *args], {"LC_ALL": "C", "TAR_OPTIONS": ""}, cwd, True
    )
    call.progress()
    return await AsyncOutput.start(link, call, request, user, None)


async def _abandon(tar: AsyncOutput) -> None:
    if not tar.ended:
        with suppress(SandlotException):
            await processes.send_signal(
                tar.link, tar.link.call(tar.call.operation, 5), tar.pid, "SIGKILL"
            )
        await tar.leave()


async def _finish(
    tar: AsyncOutput, spool: IO[bytes] | None = None, limit: int = 0, progress: Progress = None
) -> None:
    """Reads tar's output to its end."""
    complaints, buffer, size = b"", bytearray(), 0
    while True:
        event = await tar.next()
        if not isinstance(event, End) and event.stream == "stderr":
            complaints = (complaints + event.data)[:_MAX_COMPLAINTS]
        elif spool:
            buffer += b"" if isinstance(event, End) else event.data
            if len(buffer) >= _PIECE or isinstance(event, End):
                if (size := size + len(buffer)) > limit:
                    raise UnsafeArchive("it is larger than `max_bytes`")
                await run_blocking(spool.write, buffer)
                buffer = bytearray()
                if progress:
                    progress(TransferProgress(size, None))
        if isinstance(event, End):
            break

    lines = [
        line
        for line in complaints.decode(errors="replace").splitlines()
        if not _HARMLESS.search(line)
    ]
    if event.exit_code == 0 or (event.exit_code == 1 and complaints and not lines):
        return
    whole = (line for line in lines if line.startswith("tar: "))  # the log may have dropped a part
    message = next(whole, f"tar failed: {event.error}")
    if b"No space left" in complaints or "disk" in (event.error or ""):
        raise tar.call.error(NotEnoughSpaceException, message)
    hint = 'If the rights are lacking, pass user="root".'
    raise tar.call.error(SandboxException, message, code="transfer_failed", hint=hint)


async def upload(
    link: AsyncLink, call: Call, archive: Archive, path: str, user: str | None, progress: Progress
) -> TransferResult:
    tar = await _tar(link, call, ["-xpf", "-", "--no-same-owner"], path, user)
    try:
        await tar.leave()  # or it would stall once its complaints had filled its log
        with _explained(call):
            try:
                async for piece in iterate_blocking(archive.pieces()):
                    await processes.feed(
                        link, call.operation, tar.pid, "stdin", piece, call.timeout or 0
                    )
                    if progress:
                        progress(TransferProgress(archive.result.bytes, archive.total_bytes))
                await processes.close_stdin(link, link.call(call.operation), tar.pid)
            except SandboxException as error:  # if tar has ended, its status says why
                if not isinstance(error, NotFoundException) and error.code != "failed_precondition":
                    raise
            tar = await AsyncOutput.connect(link, link.call(call.operation), tar.pid, None)
            await _finish(tar)
    finally:
        await _abandon(tar)
    return archive.result


def _spool_in(folder: Path) -> IO[bytes]:
    """Not in /tmp, which may be memory."""
    folder.mkdir(parents=True, exist_ok=True)
    return tempfile.TemporaryFile(dir=folder)


async def download(
    link: AsyncLink,
    call: Call,
    path: str,
    folder: str | os.PathLike[str],
    patterns: str | Iterable[str],
    max_bytes: int,
    user: str | None,
    progress: Progress,
) -> TransferResult:
    ignore = _ignoring(call, patterns)
    excluded = [f"--exclude={name}" for name in ignore.plain_names()]
    tar = await _tar(link, call, ["-cf", "-", *excluded, "."], path, user)
    try:
        with _explained(call), await run_blocking(_spool_in, Path(folder)) as spool:
            await _finish(tar, spool, max_bytes, progress)
            await run_blocking(spool.seek, 0)
            return await run_blocking(unpack, spool, Path(folder), ignore, max_bytes)
    finally:
        await _abandon(tar)
