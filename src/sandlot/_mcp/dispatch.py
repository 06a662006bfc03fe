"""The MCP server's handlers: listing the tools, and calling one."""

import asyncio
import time
from typing import Any

from mcp import MCPError, types
from mcp.server import Server
from pydantic import ValidationError

from sandlot import ConfigurationException, SandlotException, __version__
from sandlot._mcp import content
from sandlot._mcp.clients import ARGUMENT, ARGUMENT_SCHEMA, Clients, Request
from sandlot._mcp.tools import TOOLS, Tool
from sandlot._mcp.workspace import Refusal, Source, Workspace

_PROGRESS_SECONDS = 1


def _instructions(source: Source) -> str:
    said = [
        "These tools work in a sandbox: a Linux machine apart from the user's own, whose files they"
        " all share. It starts at the first call, and keeps its state from one call to the next."
    ]
    if source.copied_to:
        said.append(
            f"A copy of the user's folder is at {source.copied_to}. Nothing is copied back."
        )
    if source.options.get("network", {}).get("allow_out"):
        said.append(f"It can reach only {', '.join(source.options['network']['allow_out'])}.")
    elif source.options.get("allow_internet_access") is False:
        said.append("It has no internet access, so packages cannot be downloaded.")
    return " ".join(said)


def _described(name: str, tool: type[Tool], with_handle: bool) -> types.Tool:
    schema = tool.model_json_schema()
    description = " ".join(schema.pop("description").split())
    for each in (schema, *schema["properties"].values()):
        del each["title"]
    if with_handle:  # It is required, so that a model cannot start afresh by forgetting it.
        schema["properties"][ARGUMENT] = ARGUMENT_SCHEMA
        schema["required"] = [*schema.get("required", ()), ARGUMENT]
    return types.Tool(
        name=name,
        title=tool.title,
        description=description,
        input_schema=schema,
        annotations=tool.hints,
    )


def _failure(error: Refusal | SandlotException | ValidationError) -> types.CallToolResult:
    if isinstance(error, ValidationError):
        message = "\n".join(f"`{each['loc'][0]}`: {each['msg']}" for each in error.errors())
    elif isinstance(error, Refusal | ConfigurationException):
        message = str(error)
    else:
        message = error.message  # its hint is for programs that use the SDK
    return content.reply(content.Excerpt(message).shown(), failed=True)


async def _attend(request: Request, tool: Tool, workspace: Workspace) -> types.CallToolResult:
    # In a task of its own, a tool is cancelled only once, and so can still await its cleaning up.
    work, began = asyncio.create_task(tool.run(workspace)), time.monotonic()
    try:
        while True:
            workspace.last_used = time.monotonic()
            if (await asyncio.wait([work], timeout=_PROGRESS_SECONDS))[0]:
                return work.result()
            seconds = round(time.monotonic() - began, 1)
            await request.session.report_progress(seconds, None, workspace.news())
    except (Refusal, SandlotException) as error:
        return _failure(error)
    finally:
        work.cancel()


def make_server(source: Source, clients: Clients) -> Server[Any]:
    async def list_tools(request: Request, _: object) -> types.ListToolsResult:
        with_handle = clients.needs_handle(request)
        return types.ListToolsResult(
            tools=[_described(*each, with_handle) for each in TOOLS.items()]
        )

    async def call_tool(
        request: Request, params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        if params.name not in TOOLS:
            raise MCPError(types.INVALID_PARAMS, f"There is no tool named {params.name[:100]!r}.")
        # Models often send null for an argument that they mean to leave out.
        given = {key: value for key, value in (params.arguments or {}).items() if value is not None}
        handle = given.pop(ARGUMENT, None)
        try:
            tool = TOOLS[params.name].model_validate(given)
            workspace, fresh = clients.find(request, handle)
        except (Refusal, ValidationError) as error:
            return _failure(error)
        result = await _attend(request, tool, workspace)
        if fresh:
            note = f'[In later calls, pass {ARGUMENT}="{fresh}" to use this same sandbox.]'
            result.content.append(content.text(note))
        return result

    return Server(
        "sandlot",
        version=__version__,
        title="Sandlot",
        instructions=_instructions(source),
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )
