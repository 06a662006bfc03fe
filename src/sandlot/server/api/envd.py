"""The routes that E2B's clients expect of envd, the agent in E2B's sandboxes."""

from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from sandlot._gen import filesystem_pb, process_pb
from sandlot._gen.filesystem_connect import FilesystemASGIApplication
from sandlot._gen.process_connect import ProcessASGIApplication
from sandlot.server.api import files, rpc
from sandlot.server.api.filesystem_service import FilesystemService
from sandlot.server.api.process_service import ProcessService
from sandlot.server.api.receiving import while_connected
from sandlot.server.errors import NotFound, Unsupported
from sandlot.server.model import MIB, SECOND
from sandlot.server.sandboxes.sandbox import Sandbox

VERSION = "0.6.13"  # the envd release whose features the clients may use

_PROCESS, _FILESYSTEM = "/process.Process/", "/filesystem.Filesystem/"
RPC_PATHS = frozenset(
    f"/{service.type_name}/{method.name}"
    for file in (process_pb, filesystem_pb)
    for service in file.desc().services
    for method in service.methods
)


def is_rpc(path: str) -> bool:
    return path.startswith((_PROCESS, _FILESYSTEM))


class Envd:
    def __init__(self) -> None:
        self._process = ProcessASGIApplication(ProcessService(), **rpc.OPTIONS)
        self._filesystem = FilesystemASGIApplication(FilesystemService(), **rpc.OPTIONS)

    async def serve(self, sandbox: Sandbox, scope: Scope, receive: Receive, send: Send) -> None:
        """The caller has checked the credential. The work is cancelled if the client leaves."""
        await while_connected(scope, self._route(sandbox, scope, receive, send))

    async def _route(self, sandbox: Sandbox, scope: Scope, receive: Receive, send: Send) -> None:
        method, path = scope["method"], scope["path"]
        if is_rpc(path):
            service = self._process if path.startswith(_PROCESS) else self._filesystem
            return await rpc.serve(service, sandbox, scope, receive, send)
        if (method, path) == ("POST", "/files"):
            response = await files.upload(sandbox, Request(scope, receive))
            return await response(scope, receive, send)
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
