"""`run_code` and contexts in our SDK, on real sandboxes."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

import sandlot
from sandlot import AsyncSandbox, RetryPolicy, Sandbox, Template
from tests.faults.proxy import Fault, FaultyProxy
from tests.harness import eventually
from tests.integration.flavours import SandlotAsync, SandlotSync

ENDLESS = "import time\nwhile True: print('.', flush=True); time.sleep(0.01)"


@pytest.fixture(scope="module", params=[SandlotSync, SandlotAsync], ids=["sync", "async"])
def box(server, request):
    with request.param.factory() as create:
        box = create()
        yield box
        box.kill()


def test_a_cell_gives_its_output_result_and_error(box):
    out, err, results, errors = [], [], [], []
    handlers = out.append, err.append, results.append, errors.append
    code = "import os, sys; print(os.environ['A']); print('e', file=sys.stderr); x = [1, 'é']; x"
    execution = box.run_code(code, None, None, *handlers, {"A": "é"})
    assert "".join(map(str, out)) == "".join(execution.logs.stdout) == "é\n"
    assert ("".join(map(str, err)), err[0].error) == ("e\n", True)
    assert abs(out[0].timestamp - time.time_ns()) < 60e9
    assert (results, results[0].json, execution.text) == (execution.results, [1, "é"], "[1, 'é']")

    failed = box.run_code("x[2]", None, None, *handlers)
    assert (errors, failed.error.name, failed.text) == ([failed.error], "IndexError", None)
    assert failed.execution_count == execution.execution_count + 1


def test_contexts_are_made_listed_restarted_and_removed(box):
    context = box.create_code_context("/tmp", "bash", user="user")
    assert (context.language, context.cwd) == ("bash", "/tmp")
    assert context in box.list_code_contexts()
    box.run_code("x=kept", context=context)
    ask = 'echo "$(whoami) $PWD ${x-lost}"'
    assert box.run_code(ask, context=context.id).logs.stdout == ["user /tmp kept\n"]
    box.restart_code_context(context)
    assert box.run_code(ask, context=context).logs.stdout == ["user /tmp lost\n"]
    box.remove_code_context(context.id)
    for call in (box.remove_code_context, box.restart_code_context):
        with pytest.raises(sandlot.NotFoundException, match="list_code_contexts"):
            call(context)
    with pytest.raises(sandlot.NotFoundException):
        box.run_code("", context=context)


def test_bad_arguments_are_refused(box):
    for words, wrong in {
        "must be a string": {"code": b"1"},
        "not both": {"language": "bash", "context": "python"},
        "not a context": {"context": ".."},
        "timeout must": {"timeout": -1},
        "envs must": {"envs": ["A=1"]},
        "cobol": {"language": "cobol"},
    }.items():
        with pytest.raises(sandlot.InvalidArgumentException, match=words):
            box.run_code(**{"code": "1"} | wrong)


@pytest.mark.parametrize("code", ["while True: pass", ENDLESS], ids=["silent", "talkative"])
def test_a_timeout_interrupts_the_cell_and_keeps_the_state(box, code):
    box.run_code("kept = 7")
    with pytest.raises(sandlot.TimeoutException, match=r"timeout of 0\.2 s") as caught:
        box.run_code(code, timeout=0.2)
    assert caught.value.code == "deadline_exceeded"
    assert box.run_code("kept", timeout=10).text == "7"


def test_an_error_in_a_callback_is_raised_and_interrupts_the_cell(box):
    def refuse(message):
        raise ValueError("mine")

    with pytest.raises(ValueError, match="mine"):
        box.run_code(ENDLESS, on_stdout=refuse)
    assert box.run_code("1", timeout=10).text == "1"


async def test_callbacks_can_be_coroutines_and_cancelling_interrupts(server):
    async with await AsyncSandbox.create() as sandbox:
        seen = asyncio.Queue()
        cell = asyncio.create_task(sandbox.run_code(ENDLESS, on_stdout=seen.put, timeout=0))
        await seen.get()
        cell.cancel()
        assert (await sandbox.run_code("time.__name__", timeout=10)).text == "time"


def test_a_cell_whose_answer_is_lost_runs_once(server):
    with (
        closing(FaultyProxy(server.port)) as proxy,
        Sandbox.create(api_url=proxy.url, retries=RetryPolicy(backoff=0.005)) as sandbox,
    ):
        sandbox.run_code("runs = 0")
        proxy.faults += [Fault("reset"), Fault("reset", at=250)]
        execution = sandbox.run_code("runs += 1; runs")
        assert proxy.spoiled == 2
        # Hanging up interrupts a cell, unless it has ended already.
        assert execution.text == "1" or execution.error.name == "KeyboardInterrupt"
        assert sandbox.run_code("runs <= 1").text == "True"


@pytest.mark.parametrize("ending", ["kill", "pause"])
def test_the_end_of_the_sandbox_ends_the_call(server, ending):
    with Sandbox.create() as sandbox, pytest.raises(sandlot.SandboxNotRunningException) as caught:
        sandbox.run_code(ENDLESS, on_stdout=lambda _: getattr(sandbox, ending)())
    assert (caught.value.code == "sandbox_paused") == (ending == "pause")


def test_a_cell_goes_on_through_a_restart_of_the_server(start_server):
    server, pieces = start_server(), []
    code = """import os, time
runs = globals().get("runs", 0) + 1
count = 0
while not os.path.exists("/tmp/enough"):
    print(count := count + 1, "é", flush=True)
    time.sleep(0.005)
[runs, count]"""
    retries = RetryPolicy(retries=1000, max_backoff=0.1)
    with Sandbox.create(**server.options, retries=retries) as sandbox, ThreadPoolExecutor() as pool:
        cell = pool.submit(sandbox.run_code, code, on_stdout=pieces.append, timeout=120)
        eventually(lambda: pieces or cell.done())
        server.stop()
        server.start()
        sandbox.files.write("/tmp/enough", "")
        runs, count = cell.result().results[0].json
    assert runs == 1
    assert "".join(map(str, pieces)) == "".join(f"{n} é\n" for n in range(1, count + 1))


def test_preparing_a_template_that_is_built_or_unknown_is_quick(server):
    assert Template.prepare("base").template_id == Template.get_info("base").template_id
    with pytest.raises(sandlot.TemplateNotFoundException, match="nosuch"):
        Template.prepare("nosuch")
