"""State through pauses, forks, rollbacks and restarts of the server."""

import signal
import threading
from pathlib import Path

import pytest

from sandlot import BuildException, SandboxNotRunningException, Template
from sandlot.code_interpreter import Sandbox
from tests import harness
from tests.interpreter.cells import printed, stderr, value
from tests.interpreter.seed import seed

DRAW = (
    "import os, random, numpy; [random.random(), numpy.random.rand(), os.getenv('E2B_SANDBOX_ID')]"
)
WAITS = """
import os, time
runs = globals().get("runs", 0) + 1
print("before")
while not os.path.exists("go"): time.sleep(0.01)
print("after")
runs
"""


@pytest.fixture
def box(interpreter):
    with Sandbox.create(**interpreter.options) as sandbox:
        yield sandbox


def set_up(box):
    context = box.create_code_context(cwd="/tmp")
    box.run_code("import os; x = 'python'; os.environ['LANG'] = 'mine'")
    box.run_code("x = 'second'", context=context)
    box.run_code("const x = 'javascript'", "js")
    box.run_code("x=bash", "bash")
    return context


def assert_whole(box, context):
    assert context in box.list_code_contexts()
    assert value(box, "x, os.environ['LANG']") == "('python', 'mine')"
    assert value(box, "x", context=context) == "second"
    assert value(box, "x", language="js") == "javascript"
    assert printed(box.run_code("echo $x", "bash")) == "bash\n"


def test_the_kernel_is_warm_and_each_sandbox_and_fork_draws_its_own_numbers(interpreter, box):
    loaded = "import sys; {'pandas', 'matplotlib.pyplot'} <= sys.modules.keys()"
    first = box.run_code(loaded)
    assert (first.text, first.execution_count) == ("True", 1)
    with (
        Sandbox.create(**interpreter.options) as second,
        Sandbox.create(**interpreter.options) as third,
    ):
        box.run_code("true", "bash")
        forks = box.fork(count=2)
        boxes = [box, second, third, *forks]
        draws = [each.run_code(DRAW).results[0].json for each in boxes]
        in_bash = {printed(each.run_code("echo $RANDOM$RANDOM", "bash")) for each in boxes}
    for fork in forks:
        fork.kill()
    assert len({number for draw in draws for number in draw[:2]}) == 10
    assert [draw[2] for draw in draws] == [each.sandbox_id for each in boxes]
    assert len(in_bash) == 5


def test_state_follows_a_pause_a_fork_and_a_rollback(box):
    context = set_up(box)
    box.run_code("import random; random.seed(1)")
    box.pause()
    assert_whole(box.connect(), context)
    assert value(box, "random.random()") == "0.13436424411240122"
    with box.fork()[0] as fork:
        assert_whole(fork, context)
    snapshot = box.create_snapshot()
    box.run_code("del x")
    box.remove_code_context(context)
    later = box.create_code_context(language="bash")
    cut = box.run_code("print(1)\nwhile True: pass", on_stdout=lambda _: box.rollback(snapshot))
    assert "rolled back" in cut.error.value
    assert_whole(box, context)
    assert later not in box.list_code_contexts()

    box.pause(keep_memory=False)
    assert box.connect().run_code("x").error.name == "NameError"
    assert context not in box.list_code_contexts()


def test_a_running_cell_goes_on_through_a_fork_and_is_ended_in_the_copy(box):
    forks = []

    def on_stdout(message):
        if not forks:
            forks.extend(box.fork())
            box.files.write("go", "")

    execution = box.run_code(WAITS, on_stdout=on_stdout)
    with forks[0] as fork:
        after = fork.run_code("runs")
    assert (printed(execution), execution.text) == ("before\nafter\n", "1")
    assert (after.text, stderr(after)) == ("1", "")


def test_a_pause_ends_the_call_and_keeps_the_variables(box):
    with pytest.raises(SandboxNotRunningException):
        box.run_code(WAITS, on_stdout=lambda _: box.pause())
    assert value(box.connect(), "runs") == "1"


def test_state_and_a_running_cell_outlive_the_server_and_hibernation(tmp_path):
    with harness.running_server(
        tmp_path / "data", seed(), pool_size=0, hibernate_after=1
    ) as server:
        box = Sandbox.create(**server.options)
        context = set_up(box)
        for runs, how in enumerate((signal.SIGKILL, signal.SIGTERM), 1):

            def restart(how=how):
                server.stop(how)
                server.start()
                box.files.write("go", "")

            restarting = threading.Thread(target=restart)
            heard = []

            def on_stdout(message, heard=heard, restarting=restarting):
                if not heard:
                    restarting.start()
                heard.append(message.line)

            execution = box.run_code(WAITS, on_stdout=on_stdout)
            restarting.join()
            box.files.remove("go")
            assert ("".join(heard), execution.text) == ("before\nafter\n", str(runs))
            assert_whole(box, context)
        pid = server.agent_pid(box.sandbox_id)
        box.pause()
        harness.eventually(lambda: not Path(f"/proc/{pid}").exists(), 60)
        assert_whole(box.connect(), context)


def test_any_template_can_have_a_warm_kernel_beside_its_service(server):
    template = Template().from_base_image().set_envs({"SANDLOT_PRELOAD": "decimal, csv"})
    template = template.set_workdir("/code").set_start_cmd("touch up; sleep 999", "test -e up")
    Template.build(template, "warm")
    with Sandbox.create("warm", envs={"LATE": "yes"}) as box:
        cell = (
            "import os, sys; ['csv' in sys.modules, os.getcwd(), os.listdir(), os.environ['LATE']]"
        )
        assert box.run_code(cell).results[0].json == [True, "/code", ["up"], "yes"]
    Template.delete("warm")
    broken = Template().from_base_image().set_envs({"SANDLOT_PRELOAD": "no_such_module"})
    with pytest.raises(
        BuildException, match=r"(?s)SANDLOT_PRELOAD.*No module named 'no_such_module'"
    ):
        Template.build(broken, "cold")
    Template.delete("cold")


def test_a_snapshot_can_stand_in_for_the_template(server):
    with Sandbox.create("base") as source:
        source.run_code("x = 'saved'")
        snapshot = source.create_snapshot(name="code-interpreter-v1")
    with Sandbox.create() as box:
        assert value(box, "x") == "saved"
    Sandbox.delete_snapshot(snapshot.snapshot_id)
    listed = {x["templateID"]: x["buildStatus"] for x in server.api.get("/templates").json()}
    assert listed["code-interpreter-v1"] == "waiting"
