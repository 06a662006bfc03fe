"""The routes that E2B's clients expect of envd, the agent in E2B's sandboxes."""

import asyncio

from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.types import Message, Receive, Scope, Send

from sandlot._gen.filesystem_connect import FilesystemASGIApplication
from sandlot._gen.process_connect import ProcessASGIApplication
from sandlot.server.api import files, rpc
from sandlot.server.api.filesystem_service import FilesystemService
from sandlot.server.api.process_service import ProcessService
from sandlot.server.errors import NotFound, Unsupported
from sandlot.server.model import MIB, SECOND
from sandlot.server.sandboxes.sandbox import Sandbox

VERSION = "0.6.13"  # the envd release whose features the clients may use

_PROCESS, _FILESYSTEM = "/process.Process/", "/filesystem.Filesystem/"


def is_rpc(path: str) -> bool:
    return path.startswith((_PROCESS, _FILESYSTEM))


class Envd:
    def __init__(self) -> None:
        self._process = ProcessASGIApplication(ProcessService(), **rpc.OPTIONS)
        self._filesystem = FilesystemASGIApplication(FilesystemService(), **rpc.OPTIONS)

    async def serve(self, sandbox: Sandbox, scope: Scope, receive: Receive, send: Send) -> None:
        """The caller has checked the credential. The work is cancelled if the client leaves."""
        client = _Client(receive)
        try:
            async with client.presence:
                await self._route(sandbox, scope, client.receive, send)
        except Exception:
            if not client.left:  # whatever its leaving caused, there is nobody to tell
                raise
        finally:
            client.stop_watching()

    async def _route(self, sandbox: Sandbox, scope: Scope, receive: Receive, send: Send) -> None:
        method, path = scope["method"], scope["path"]
        if is_rpc(path):
            service = self._process if path.startswith(_PROCESS) else self._filesystem
            return await rpc.serve(service, sandbox, scope, receive, send)
        if (method, path) == ("POST", "/files"):
            response = await files.upload(sandbox, Request(scope, receive))
            return await response(scope, receive, send)

        while (await receive())["more_body"]:  # only then can the client's leaving be seen
            pass
        match method, path:
            case "GET" | "HEAD", "/files":
                return await files.download(sandbox, Request(scope), send)
            case "GET", "/envs":
                return await JSONResponse(sandbox.variables())(scope, receive, send)
            case "GET", "/metrics":
                return await JSONResponse(await _usage(sandbox))(scope, receive, send)
            case _, "/files/compose":
                raise Unsupported("Sandlot does not provide /files/compose; run cat instead")
        raise NotFound(f"a sandbox has no route {method} {path[:200]}")


class _Client:
    """ASGI reports a disconnect only to someone who is reading, and `send` never fails."""

    def __init__(self, receive: Receive) -> None:
        self.presence = asyncio.timeout(None)
        self.left = False
        self._receive = receive
        self._watcher: asyncio.Task[None] | None = None

    async def receive(self) -> Message:
        if self._watcher:
            await asyncio.Future()  # the request has been read, and the watcher has the rest
        message = await self._receive()
        if message["type"] == "http.disconnect":
            self.left = True
            raise ClientDisconnect
        if not message["more_body"]:
            self._watcher = asyncio.create_task(self._watch())
        return message

    async def _watch(self) -> None:
        await self._receive()
        self.left = True
        self.presence.reschedule(0)

    def stop_watching(self) -> None:
        if self._watcher:
            self._watcher.cancel()


async def _usage(sandbox: Sandbox) -> dict[str, float]:
    sample, size = (await sandbox.measured()).latest(), sandbox.record.size
    return {
        "ts": sample.time // SECOND,
        "cpu_count": size.cpus,
        "cpu_used_pct": round(sample.cpu_percent, 2),
        "mem_total": size.memory_mb * MIB,
        "mem_used": sample.memory_used,
        "mem_cache": sample.memory_cache,
        "disk_used": sample.disk_used,
        "disk_total": sample.disk_total,
    }
