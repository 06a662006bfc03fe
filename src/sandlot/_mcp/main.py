"""Serves until the client leaves or a signal comes, and then removes what was made."""

import asyncio
from typing import Any

from mcp.server import Server
from mcp.server.stdio import stdio_server

from sandlot._mcp import web
from sandlot._mcp.clients import Clients
from sandlot._mcp.dispatch import make_server
from sandlot._mcp.workspace import Source


async def _over_stdio(server: Server[Any]) -> None:
    async with stdio_server() as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())


async def serve(source: Source, listener: web.Listener | None, stop: asyncio.Event) -> None:
    """After `stop`, the transport is left running: a read of stdin cannot be cancelled."""
    clients = Clients(source, over_http=listener is not None)
    server = make_server(source, clients)
    transport = web.serve(server, clients, listener) if listener else _over_stdio(server)
    tasks = asyncio.create_task(transport), asyncio.create_task(stop.wait())
    try:
        ended, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        ended.pop().result()
    except* BrokenPipeError:  # the client has gone
        pass
    finally:
        await clients.close()
