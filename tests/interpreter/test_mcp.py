"""`sandlot mcp`, through the official client, on real sandboxes."""

import asyncio
import base64
import json
import os
import re
import signal
from contextlib import asynccontextmanager, contextmanager
from subprocess import PIPE

import httpx
import httpx2
import pytest
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from sandlot import (
    AsyncSandbox,
    LogEntry,
    Result,
    Sandbox,
    SandboxException,
    SandboxQuery,
    UnsupportedException,
)
from sandlot._mcp import content, workspace
from sandlot._mcp.clients import Clients
from sandlot._mcp.dispatch import make_server
from tests import harness
from tests.integration.cli_support import complaint, sandlot, started, with_setup

TOKEN = "a-token-for-the-tests"
PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)
ENCODED_PNG = base64.b64encode(PNG).decode()


class Model:
    """Calls tools, and checks whether they fail."""

    def __init__(self, client, **always):
        self.client, self.always = client, always

    async def blocks(self, tool, fails=False, **arguments):
        result = await self.client.call_tool(tool, self.always | arguments)
        assert result.is_error == fails, result.content
        return result.content

    async def says(self, tool, fails=False, **arguments):
        return "\n".join(block.text for block in await self.blocks(tool, fails, **arguments))

    async def sh(self, command, **arguments):
        return (await self.says("run_command", command=command, **arguments)).strip()

    async def sandbox_id(self):
        return await self.sh("echo $E2B_SANDBOX_ID")


@asynccontextmanager
async def over_stdio(server, *options):
    command, *arguments = *harness.SANDLOT, "mcp", *options
    program = StdioServerParameters(command=command, args=arguments, env=server.env)
    async with Client(program) as client:
        yield Model(client)


@contextmanager
def listening(*options, **variables):
    arguments = "mcp", "--http", "--port=0", *options
    with started(*arguments, env=os.environ | variables, text=True) as process:
        process.token = variables.get("SANDLOT_MCP_TOKEN") or process.stderr.readline().split()[-1]
        process.url = process.stderr.readline().split()[-1]
        assert process.url.startswith("http://127.0.0.1:")
        yield process
        process.terminate()
        assert (process.wait(15), process.stderr.read()) == (0, "")


@asynccontextmanager
async def over_http(process, mode="auto"):
    headers = {"authorization": f"Bearer {process.token}"}
    async with (
        httpx2.AsyncClient(headers=headers, trust_env=False, timeout=60) as http,
        Client(streamable_http_client(process.url, http_client=http), mode=mode) as client,
    ):
        yield Model(client)


@asynccontextmanager
async def in_process(over_http=False, **source):
    source = workspace.Source("base", **source)
    clients = Clients(source, over_http)
    try:
        async with Client(make_server(source, clients)) as client:
            yield Model(client)
    finally:
        await clients.close()


def made_by_mcp():
    query = SandboxQuery(metadata={"created-by": "sandlot-mcp"})
    return {each.sandbox_id for each in Sandbox.list(query)}


async def test_a_session_on_stdio_from_first_use_to_its_end(server, tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/a.txt").write_text("copied")
    options = "-t", "base", "--no-internet", "-e", "WHO=me", "--copy", str(tmp_path / "project")
    async with over_stdio(server, *options) as model:
        tools = {tool.name: tool for tool in (await model.client.list_tools()).tools}
        assert all(tool.description and tool.annotations for tool in tools.values())
        assert [*tools["run_code"].input_schema["properties"]] == ["code", "language", "timeout"]
        assert "no internet" in model.client.instructions
        assert made_by_mcp() == set()

        sandbox_id = await model.sandbox_id()
        assert Sandbox.get_info(sandbox_id).allow_internet_access is False
        assert await model.sh("echo $WHO; cat a.txt", cwd="project") == "me\ncopied"
        assert await model.says("run_code", code="x = 6; print('hi'); x * 7") == "hi\n\n42"
        assert "'1'" in await model.says("checkpoint")
        await model.says("run_code", code="x = 0; open('mistake', 'w')")
        await model.says("rollback")
        assert await model.says("run_code", code="x") == "6"
        assert "mistake" not in await model.says("list_files")
        assert len([*Sandbox.list_snapshots(sandbox_id)]) == 1
    assert made_by_mcp() == set()
    assert [*Sandbox.list_snapshots(sandbox_id)] == []


async def test_a_chart_comes_back_as_an_image(interpreter):
    async with over_stdio(interpreter) as model:
        code = "import matplotlib.pyplot as plt; plt.bar(['a', 'b'], [1, 2]); plt.show()"
        (image,) = await model.blocks("run_code", code=code)
    assert image.mime_type == "image/png"
    assert base64.b64decode(image.data).startswith(PNG[:8])
    assert interpreter.running() == []


async def test_failures_are_tool_errors_that_say_what_happened(server):
    async with in_process() as model:
        said = await model.says("run_code", True, code="print('before')\nx = 1\nx / 0")
        assert re.search(r"before.*Traceback.*ZeroDivisionError", said, re.DOTALL)
        code = "print('so far', flush=True)\nwhile True: pass"
        assert re.search(
            "so far.*timeout of 1 s", await model.says("run_code", True, code=code, timeout=1), re.S
        )
        assert await model.says("run_code", code="x") == "1"
        assert "cobol" in await model.says("run_code", True, code="", language="cobol")
        said = await model.sh("echo out; echo err >&2; exit 3", fails=True)
        assert said == "out\n\n[stderr]\nerr\n\n[error]\nCommand exited with code 3"
        assert "`background`" in await model.sh("sleep 9", timeout=0.2, fails=True)
        assert "missing" in await model.says("read_file", True, path="missing")
        assert "None has been made" in await model.says("rollback", True)
        said = await model.says("get_url", True, port=0, prot=1)
        assert re.findall(r"`(\w+)`", said) == ["port", "prot"]
        said = await model.says("write_file", True, path="a", content="!", encoding="base64")
        assert "not valid base64" in said
        with pytest.raises(MCPError, match="no tool named"):
            await model.says("fly")

        Sandbox.kill(first := await model.sandbox_id())
        assert "are lost" in await model.sh("true", fails=True)
        assert await model.sandbox_id() != first


async def test_a_checkpoint_has_the_files_when_memory_cannot_be_saved(server, monkeypatch):
    real = AsyncSandbox.create_snapshot
    refusals = [SandboxException("CRIU", code="failed_precondition"), UnsupportedException("CRIU")]

    async def files_only(sandbox, **options):
        if not options:
            raise refusals.pop()
        return await real(sandbox, **options)

    monkeypatch.setattr(AsyncSandbox, "create_snapshot", files_only)
    async with in_process() as model:
        await model.sh("touch kept")
        assert "only the files, since this server" in await model.says("checkpoint")
        assert "only the files, since the running" in await model.says("checkpoint")
        Sandbox.kill(await model.sandbox_id())
        assert "`rollback`" in await model.sh("true", fails=True)
        assert "variables are gone" in await model.says("rollback")
        assert await model.sh("ls") == "kept"


async def test_files_and_output_are_bounded_and_say_where_they_are_cut(server):
    async with in_process() as model:
        said = await model.sh("seq 500000")
        assert len(said) < 12_100
        assert re.fullmatch(r"1\n2\n.* of 3,388,895 characters were cut .*\n500000", said, re.S)

        whole = "a" + "é" * 30_000
        await model.says("write_file", path="deep/long.txt", content=whole)
        first, note = await model.blocks("read_file", path="deep/long.txt")
        offset = int(re.search(r"offset=(\d+)", note.text)[1])
        assert (
            first.text + await model.says("read_file", path="deep/long.txt", offset=offset) == whole
        )
        assert "/deep/long.txt (60001 bytes)" in await model.says("list_files", depth=2)

        await model.says("write_file", path="picture", content=ENCODED_PNG, encoding="base64")
        (image,) = await model.blocks("read_file", path="picture")
        assert (image.mime_type, image.data) == ("image/png", ENCODED_PNG)
        await model.sh(r"truncate -s 10G picture zeros; printf 'caf\351' >latin")
        assert "not UTF-8" in await model.says("read_file", path="latin")
        assert "over 3 MiB" in await model.says("read_file", True, path="picture")
        assert "neither" in await model.says("read_file", True, path="zeros")


def test_only_a_few_true_images_reach_the_model():
    displays = content.Displays()
    displays.add(Result(text="not base64 \ud800", png="A"))
    displays.add(Result(text="not a picture", png="QQ=="))
    displays.add(Result(text="<IPython.core.display.HTML object>", html="<b>bold</b>"))
    displays.add(Result(html="<script>library</script>"))
    displays.add(Result(extra={"png": "named like a field"}))
    displays.add(Result(png=base64.b64encode(PNG[:20] + (8001).to_bytes(4)).decode()))
    for _ in range(10):
        displays.add(Result(text="<Figure>", png=ENCODED_PNG))
    words, *images, note = content.reply(*displays.shown()).content
    assert words.text.startswith("not base64 ?\nnot a picture\n<b>bold</b>\n[A result cannot")
    assert (len(images), "left out: 3" in note.text) == (8, True)


async def test_a_background_server_has_a_url_and_a_cancelled_command_is_killed(server):
    async with in_process() as model:
        said = await model.sh("echo up; python3 -m http.server 8000", background=True)
        url = httpx.URL(await model.says("get_url", port=8000))
        with server.client({"host": url.netloc.decode()}) as browser:
            harness.eventually(lambda: browser.get("/").status_code == 200)
        log = said.split()[-1].removesuffix(".")
        assert (await model.says("read_file", path=log)).startswith("up\n")

        call = asyncio.create_task(model.sh("touch begun; exec sleep 77"))
        await model.sh("until [ -e begun ]; do sleep 0.02; done", timeout=10)
        call.cancel()
        await model.sh(
            "while grep -qas '^sleep.7[7]' /proc/*/cmdline; do sleep 0.02; done", timeout=10
        )


async def test_a_build_gives_progress_and_then_an_error_that_explains_the_wait(server, monkeypatch):
    create, built, news = AsyncSandbox.create, asyncio.Event(), []

    async def after_a_build(*arguments, on_build_logs, **options):
        on_build_logs(LogEntry(None, "info", "RUN pip install pandas", kind="step"))
        await built.wait()
        return await create(*arguments, **options)

    async def on_progress(progress, total, message):
        news.append(message)

    monkeypatch.setattr(AsyncSandbox, "create", after_a_build)
    async with in_process() as model:
        with monkeypatch.context() as patch:
            patch.setattr(workspace, "_START_SECONDS", 1.2)
            result = await model.client.call_tool("list_files", progress_callback=on_progress)
        assert "RUN pip install pandas" in news[0]
        assert result.is_error
        assert re.search("being built.*Call the tool again", result.content[0].text)
        built.set()
        assert {await model.sandbox_id()} == made_by_mcp()


async def test_a_sandbox_outlasts_its_lease_and_a_pause_loses_nothing(server, monkeypatch):
    monkeypatch.setattr(workspace, "_RENEWAL_SECONDS", 0.05)
    monkeypatch.setattr(workspace, "MAX_CHECKPOINTS", 1)
    async with in_process() as model:
        sandbox = await AsyncSandbox.connect(await model.sandbox_id(), 0)
        end = (await sandbox.get_info()).end_at
        await asyncio.sleep(0.3)
        assert (await sandbox.get_info()).end_at > end
        await model.says("checkpoint", name="first")
        assert "'first' was dropped" in await model.says("checkpoint", name="second")
        assert len([*Sandbox.list_snapshots(sandbox.sandbox_id)]) == 1

    monkeypatch.setattr("sandlot._mcp.clients._PAUSE_AFTER_SECONDS", 0.01)
    async with in_process(over_http=True) as model:
        sandbox_id, note = (
            await model.sh("touch kept; echo $E2B_SANDBOX_ID", workspace="new")
        ).split(maxsplit=1)
        await asyncio.sleep(0.2)
        await AsyncSandbox.set_timeout(sandbox_id, 1)
        await asyncio.to_thread(harness.eventually, lambda: sandbox_id in server.paused())
        assert await model.sh("ls", workspace=note.split('"')[1]) == "kept"


async def test_http_clients_have_sandboxes_of_their_own(server):
    with listening("-t", "base", SANDLOT_MCP_TOKEN=TOKEN) as process:
        async with over_http(process, "legacy") as one:
            first = await one.sandbox_id()
            async with over_http(process, "legacy") as other:
                assert await other.sandbox_id() not in (first, "")
            harness.eventually(lambda: made_by_mcp() == {first})
            assert await one.sandbox_id() == first

        async with over_http(process) as one, over_http(process) as other:
            tools = (await one.client.list_tools()).tools
            assert all("workspace" in tool.input_schema["required"] for tool in tools)
            for wrong in ({}, {"workspace": first}, {"workspace": ["new"]}):
                assert '"new"' in await one.sh("true", fails=True, **wrong)
            for model in (one, other):
                model.always["workspace"] = (await model.sh("true", workspace="new")).split('"')[1]
            await one.says("write_file", path="mine", content="")
            await one.says("checkpoint")
            assert (await one.sh("ls"), await other.sh("ls")) == ("mine", "(no output)")
            await other.says("rollback", True, name="1")
            last = await one.sandbox_id()
    assert made_by_mcp() == set()
    assert [*Sandbox.list_snapshots(last)] == []


async def test_http_needs_the_token_and_shares_only_a_sandbox_that_it_is_given(sandbox):
    with listening("--sandbox", sandbox.sandbox_id, "--allow-host", "MCP.example") as process:
        right = {"authorization": f"Bearer {process.token}"}

        def status(headers):
            return httpx.get(f"{process.url}/other", headers=headers, trust_env=False).status_code

        assert httpx.post(process.url, json={}, trust_env=False).status_code == 401
        assert status({"authorization": "Bearer é".encode()}) == 401
        assert status(right | {"host": "rebound.example:8701"}) == 421
        assert status(right | {"origin": "http://page.example"}) == 403
        assert status(right | {"host": "mcp.example"}) == status(right) == 404

        for mode in ("legacy", "auto"):
            async with over_http(process, mode) as model:
                assert await model.sandbox_id() == sandbox.sandbox_id
                await model.says("checkpoint", name="same")
                await model.says("rollback")
    assert sandbox.commands.run("echo alive").stdout == "alive\n"
    assert [*Sandbox.list_snapshots(sandbox.sandbox_id)] == []


def test_a_signal_during_a_call_removes_the_sandbox(server):
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}}
    hello["clientInfo"] = {"name": "test", "version": "1"}
    call = {"name": "run_command", "arguments": {"command": "sleep 40"}}
    with started("mcp", "-t", "base", stdin=PIPE, text=True) as process:
        for message in (
            {"id": 1, "method": "initialize", "params": hello},
            {"method": "notifications/initialized"},
            {"id": 2, "method": "tools/call", "params": call},
        ):
            print(json.dumps({"jsonrpc": "2.0", **message}), file=process.stdin, flush=True)
        harness.eventually(made_by_mcp)
        process.send_signal(signal.SIGINT)
        assert (process.wait(15), process.stderr.read()) == (0, "")
    assert made_by_mcp() == set()


def test_a_wrong_command_line_is_refused_at_once(server):
    assert "without --http" in complaint(sandlot("mcp", "--port", "1"), 2)
    assert "--no-internet cannot" in complaint(sandlot("mcp", "--sandbox=a", "--no-internet"), 2)
    assert "nosuch" in complaint(sandlot("mcp", "--sandbox", "nosuch"))
    weak = os.environ | {"SANDLOT_MCP_TOKEN": ""}
    assert "16 or more" in complaint(sandlot("mcp", "--http", env=weak))
    without = with_setup("import sys; sys.modules['mcp'] = None")
    assert "`mcp` extra" in complaint(sandlot("mcp", command=without))
