"""The tools. A class's docstring and fields are what the model reads."""

import base64
import codecs
import os
from abc import abstractmethod
from contextlib import suppress
from typing import Annotated, ClassVar, Literal

from mcp.types import CallToolResult, ToolAnnotations
from pydantic import BaseModel, ConfigDict, Field

from sandlot import (
    AsyncSandbox,
    CommandExitException,
    EntryInfo,
    FileType,
    SandlotException,
    TimeoutException,
)
from sandlot._mcp import content
from sandlot._mcp.content import Displays, Excerpt, reply
from sandlot._mcp.workspace import Refusal, Workspace
from sandlot._shared.text import printable

_TIMEOUT = 50  # it passes, and says so, before the minute after which many clients give up
_PAGE_BYTES = 40_000

Timeout = Annotated[float, Field(gt=0, le=86_400, description="Seconds until it is stopped.")]
SandboxPath = Annotated[
    str,
    Field(min_length=1, description="In the sandbox. A relative one starts at the home folder."),
]
CheckpointName = Annotated[str, Field(pattern=r"^[\w .-]{0,64}$")]

_READS = ToolAnnotations(read_only_hint=True, open_world_hint=False)
_RUNS = ToolAnnotations(read_only_hint=False, destructive_hint=True, open_world_hint=True)
_REPLACES = ToolAnnotations(
    read_only_hint=False, destructive_hint=True, idempotent_hint=True, open_world_hint=False
)


class Tool(BaseModel):
    model_config = ConfigDict(extra="forbid")

    title: ClassVar[str]
    hints: ClassVar[ToolAnnotations]

    @abstractmethod
    async def run(self, workspace: Workspace) -> CallToolResult: ...


def _trouble(error: SandlotException, at_timeout: str) -> str:
    is_timeout = error.code == TimeoutException.code
    return f"{error.message}. {at_timeout}" if is_timeout else error.message


class RunCode(Tool):
    """Run code in the sandbox, as a cell of a notebook. Variables and imports last from one call to
    the next. Returns what it prints, the value of its last expression, and any error with its
    traceback. Figures and images that it displays, as with matplotlib's plt.show(), come back as
    images. Python has top-level await, and where IPython is installed, `!pip install NAME`. There
    is no stdin. Long output is cut in the middle."""

    title = "Run code"
    hints = _RUNS

    code: str
    language: str = Field(
        "python",
        description="python, javascript, typescript, bash, or one that has a Jupyter kernel "
        "installed. Each has variables of its own.",
    )
    timeout: Timeout = _TIMEOUT

    async def run(self, workspace: Workspace) -> CallToolResult:
        sandbox = await workspace.sandbox()
        stdout, stderr, displays, failure = Excerpt(), Excerpt(), Displays(), ""
        try:
            execution = await sandbox.run_code(
                self.code,
                self.language,
                on_stdout=stdout.add,
                on_stderr=stderr.add,
                on_result=displays.add,
                timeout=self.timeout,
            )
        except SandlotException as error:
            failure = _trouble(error, "Variables are kept. Pass a larger `timeout` if need be.")
        else:
            if raised := execution.error:
                failure = raised.traceback.rstrip()
                if raised.name not in failure or raised.value.strip() not in failure:
                    failure = f"{failure}\n{raised.name}: {raised.value}".lstrip()
        parts = stdout.shown(), stderr.shown("stderr"), *displays.shown()
        return reply(*parts, Excerpt(failure).shown("error"), failed=bool(failure))


class RunCommand(Tool):
    """Run a bash command in the sandbox, and return its output and exit status. Each call has a new
    shell, so `cd` and variables do not last; files do. There is no stdin or terminal. Long output
    is cut in the middle. For a server or a long job, set `background`. run_code runs as root, so
    changing the files that it made may need sudo."""

    title = "Run a command"
    hints = _RUNS

    command: str
    cwd: str = Field("", description="The working directory. By default the home folder.")
    timeout: Timeout = _TIMEOUT
    background: bool = Field(
        False,
        description="Return at once, with its pid and the file that gets its output. It then has "
        "no timeout.",
    )

    async def run(self, workspace: Workspace) -> CallToolResult:
        sandbox = await workspace.sandbox()
        if self.background:
            return await self._launch(sandbox)
        stdout, stderr, failure = Excerpt(), Excerpt(), ""
        handle = await sandbox.commands.run(
            self.command,
            True,
            cwd=self.cwd or None,
            timeout=self.timeout,
            on_stdout=stdout.add,
            on_stderr=stderr.add,
            retain_output=False,
        )
        try:
            await handle.wait()
        except CommandExitException as error:
            failure = error.message
        except SandlotException as error:
            failure = _trouble(error, "Pass a larger `timeout`, or set `background`.")
        except BaseException:
            with suppress(SandlotException):
                await handle.kill()
            raise
        parts = stdout.shown(), stderr.shown("stderr"), Excerpt(failure).shown("error")
        return reply(*parts, failed=bool(failure))

    async def _launch(self, sandbox: AsyncSandbox) -> CallToolResult:
        log = f"/tmp/background-{os.urandom(4).hex()}.log"
        script = f"exec >{log} 2>&1\n{self.command}"
        handle = await sandbox.commands.run(script, True, cwd=self.cwd or None, timeout=0)
        await handle.disconnect()
        return reply(f"Started with pid {handle.pid}. Its output goes to {log}.")


class ReadFile(Tool):
    """Read a file in the sandbox. A PNG, JPEG, GIF or WebP comes back as an image. Text comes
    40,000 bytes at a time, and says where to go on. For other files, use run_code."""

    title = "Read a file"
    hints = _READS

    path: SandboxPath
    offset: int = Field(0, ge=0, description="The byte at which to start, for text.")

    async def run(self, workspace: Workspace) -> CallToolResult:
        sandbox = await workspace.sandbox()
        data, media_type = await self._read(sandbox)
        if media_type and content.is_oversized(data, media_type):
            limit = f"{content.MAX_IMAGE_BYTES >> 20} MiB or {content.MAX_PNG_SIDE:,} pixels a side"
            raise Refusal(f"This image is over {limit}. Make a smaller copy, and read that.")
        if media_type:
            return reply(content.image(data, media_type))
        page, is_last = data[:_PAGE_BYTES], len(data) <= _PAGE_BYTES
        if b"\0" in page:
            raise Refusal("This file is neither UTF-8 text nor an image. Open it with run_code.")
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        words = decoder.decode(page, is_last)
        is_exact = page.startswith(words.encode())
        warning = "" if is_exact else "[Bytes that are not UTF-8 are shown as \ufffd.]"
        if is_last:
            return reply(words or f"(the file has nothing from byte {self.offset} on)", warning)
        following = self.offset + len(page) - len(decoder.getstate()[0])
        return reply(words, warning, f"[The file was cut here. To go on, pass offset={following}.]")

    async def _read(self, sandbox: AsyncSandbox) -> tuple[bytes, str | None]:
        """A little more than can be shown, if there is that much."""
        data, to_skip, media_type = bytearray(), self.offset, None
        async with await sandbox.files.read(self.path, "stream") as pieces:
            async for piece in pieces:
                data += piece[to_skip:]
                to_skip = max(0, to_skip - len(piece))
                media_type = None if self.offset else content.image_type(bytes(data[:12]))
                if len(data) > (content.MAX_IMAGE_BYTES if media_type else _PAGE_BYTES):
                    break
        return bytes(data), media_type


class WriteFile(Tool):
    """Write a file in the sandbox, replacing any that is there, and making the folders above it."""

    title = "Write a file"
    hints = _REPLACES

    path: SandboxPath
    content: str
    encoding: Literal["text", "base64"] = Field("text", description="How `content` is given.")

    async def run(self, workspace: Workspace) -> CallToolResult:
        try:
            data = self.content.encode()
            if self.encoding == "base64":
                data = base64.b64decode(b"".join(data.split()), validate=True)
        except ValueError as error:
            raise Refusal(f"`content` is not valid {self.encoding}: {error}") from None
        written = await (await workspace.sandbox()).files.write(self.path, data)
        return reply(f"Wrote {len(data):,} bytes to {written.path}.")


def _listed(entry: EntryInfo) -> str:
    if entry.symlink_target:
        return f"{entry.path} -> {entry.symlink_target}"
    return f"{entry.path}/" if entry.type is FileType.DIR else f"{entry.path} ({entry.size} bytes)"


class ListFiles(Tool):
    """List a folder in the sandbox, with each file's size. A folder's path ends in a slash. A long
    list is cut in the middle."""

    title = "List files"
    hints = _READS

    path: SandboxPath = "~"
    depth: int = Field(1, ge=1, le=20, description="How many levels to list.")

    async def run(self, workspace: Workspace) -> CallToolResult:
        entries = await (await workspace.sandbox()).files.list(self.path, self.depth)
        listing = "\n".join(printable(_listed(each)) for each in entries)
        return reply(Excerpt(listing).shown() or "(the folder is empty)")


class GetUrl(Tool):
    """Get a link with which the user can open a web server that runs in the sandbox. Start the
    server first, with run_command and `background`. Inside the sandbox, use localhost instead."""

    title = "Get a port's URL"
    hints = _READS

    port: int = Field(ge=1, le=65535)
    path: str = Field("/", pattern="^/", max_length=2000)

    async def run(self, workspace: Workspace) -> CallToolResult:
        return reply((await workspace.sandbox()).get_url(self.port, self.path))


class Checkpoint(Tool):
    """Save the sandbox as it is now: its files, its running processes and run_code's variables. Use
    it before a risky step, which `rollback` can then undo. The last 10 are kept."""

    title = "Make a checkpoint"
    hints = ToolAnnotations(read_only_hint=False, destructive_hint=False, open_world_hint=False)

    name: CheckpointName = Field(
        "", description="By default a number. One that has this name already is replaced."
    )

    async def run(self, workspace: Workspace) -> CallToolResult:
        return reply(await workspace.save(self.name))


class Rollback(Tool):
    """Take the sandbox back to a checkpoint. All changes since then to its files, processes and
    variables are lost. What was done over the network or in a mounted volume is not undone. Every
    checkpoint stays, and can be used again."""

    title = "Roll back"
    hints = _REPLACES

    name: CheckpointName = Field("", description="By default the latest checkpoint.")

    async def run(self, workspace: Workspace) -> CallToolResult:
        name, snapshot = await workspace.restore(self.name)
        lost = " Processes and variables are gone." if snapshot.mode == "filesystem" else ""
        return reply(f"The sandbox is back at the checkpoint {name!r}.{lost}")


TOOLS: dict[str, type[Tool]] = {
    "run_code": RunCode,
    "run_command": RunCommand,
    "read_file": ReadFile,
    "write_file": WriteFile,
    "list_files": ListFiles,
    "get_url": GetUrl,
    "checkpoint": Checkpoint,
    "rollback": Rollback,
}
