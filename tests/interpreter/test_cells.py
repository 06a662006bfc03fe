"""Cells on `base`, which has Python but not IPython, through E2B's client."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from e2b import NotFoundException, SandboxException, TimeoutException
from e2b_code_interpreter import Sandbox

import sandlot
from sandlot.server.interpreter import transcript
from tests.harness import eventually
from tests.interpreter.cells import printed, stderr, value


@pytest.fixture
def box(server):
    with Sandbox.create("base", envs={"OWN": "sandbox's"}, memory_mb=256) as sandbox:
        yield sandbox


def test_plain_python_keeps_state_awaits_and_gives_rich_results(box):
    assert box.run_code("x = 41").results == []
    second = box.run_code("  import asyncio\n  await asyncio.sleep(0, x + 1)")
    assert (second.text, second.execution_count) == ("42", 2)
    assert box.run_code("x;").results == []
    assert box.run_code("[1, float('nan'), {2: None}]").results[0].json == [1, None, {"2": None}]
    shown = box.run_code("class A:\n def _repr_html_(self): return '<b>é\\u2028'\ndisplay(A())")
    assert (shown.results[0].html, shown.results[0].is_main_result) == ("<b>é\u2028", False)
    assert value(box, "import pickle; type(pickle.loads(pickle.dumps(A()))).__name__") == "A"
    assert "need IPython" in box.run_code("!ls").error.value


def test_an_error_names_the_cells_own_lines(box):
    box.run_code("def f():\n    return {}['k']")
    error = box.run_code("print('before')\nf()").error
    assert (error.name, error.value) == ("KeyError", "'k'")
    files = [line.strip() for line in error.traceback.splitlines() if "File" in line]
    assert files == ['File "<cell 2>", line 2, in <module>', 'File "<cell 1>", line 2, in f']
    assert box.run_code("input('name? ')").error.name == "EOFError"
    assert box.run_code("raise SystemExit(2)").error.name == "SystemExit"
    assert value(box, "f.__name__") == "f"


def test_output_of_python_c_and_children_is_streamed_in_order(box):
    code = """
import ctypes, os, subprocess, time
print("a", end=""); ctypes.CDLL(None).printf(b"b"); os.system("printf c; echo d >&2")
subprocess.run(["python", "-c", "import os\\nprint('e')\\nwhile not os.path.exists('go'): pass"])
os.write(1, b"\\xff\\x1e\\xe2\\x82"); time.sleep(0.1); os.write(1, b"\\xac");
"""

    def on_stdout(message):
        if "e" in message.line:  # which it would wait for in vain, if that came only at the end
            box.files.write("go", "")

    execution = box.run_code(code, on_stdout=on_stdout, timeout=30)
    assert (printed(execution), stderr(execution)) == ("abce\n\ufffd\x1e€", "d\n")
    assert box.run_code("print(1); print(2)").logs.stdout == ["1\n2\n"]


def test_a_cell_cannot_spoil_the_next_by_accident(box):
    box.files.write_files([{"path": f"{x}.py", "data": "1/0"} for x in ("json", "textwrap")])
    box.files.write("mine.py", "y = 7")
    for code in (
        "import mine, os, signal, sys; sys.stdout.close(); os.close(0)",
        "signal.signal(signal.SIGINT, signal.SIG_IGN); os.set_blocking(1, False)",
        "if os.fork(): os.wait()",
        "import threading, time; threading.Timer(0.05, lambda: print('late')).start()",
    ):
        assert box.run_code(code).error is None
    for end, status in (("sys.exit(3)", "3"), ("1 / 0", "1"), ("None", "0")):
        assert value(box, f"os.wait()[1] >> 8 if os.fork() else {end}") == status
    time.sleep(0.2)
    assert printed(box.run_code("print(mine.y, 'x' * 200_000)")) == f"7 {'x' * 200_000}\n"
    with pytest.raises(TimeoutException):
        box.run_code("while True: pass", timeout=0.3)
    assert value(box, "mine.y") == "7"


def test_a_timeout_interrupts_the_cell_and_keeps_the_state(box):
    box.run_code("import asyncio, os, time; x = 1")
    for endless in (
        "while True: pass",
        "os.system('sleep 100'); time.sleep(100)",
        "await asyncio.sleep(0.6); x = 2",
        "try: time.sleep(100)\nexcept KeyboardInterrupt: time.sleep(100)",
    ):
        with pytest.raises(TimeoutException):
            box.run_code(endless, timeout=0.3)
        after = box.run_code("x")
        assert (after.text, stderr(after)) == ("1", "")
    assert value(box, "await asyncio.sleep(0.7); x") == "1"


def test_an_abandoned_cell_stops_with_no_other_to_follow_it(box):
    box.run_code("")
    with pytest.raises(TimeoutException):
        box.run_code("try:\n while True: pass\nfinally: open('stopped', 'w').close()", timeout=0.3)
    eventually(lambda: box.files.exists("stopped"))


def test_a_cell_that_cannot_be_interrupted_costs_its_kernel_and_says_so(box):
    box.run_code("import signal, time; x = 1")
    with pytest.raises(TimeoutException):
        box.run_code("signal.signal(2, signal.SIG_IGN); time.sleep(1000)", timeout=0.3)
    after = box.run_code("x")
    assert after.error.name == "NameError"
    assert "still running an abandoned cell" in stderr(after)


@pytest.mark.parametrize(
    ("code", "why"),
    [
        ("import os; os._exit(3)", "exit status 3"),
        ("import ctypes; ctypes.string_at(0)", "segmentation fault"),
        ("a = [bytes([1]) * 2**24 for _ in range(99)]", "out of memory: the sandbox has 256 MiB"),
    ],
)
def test_a_kernel_that_dies_says_why_and_the_next_cell_works(box, code, why):
    box.run_code("")
    with pytest.raises(TimeoutException):  # which must not be taken for the reason
        box.run_code("while True: pass", timeout=0.2)
    death = box.run_code(f"print('last words'); {code}")
    assert (death.error.name, death.logs.stdout) == ("KernelDied", ["last words\n"])
    assert why in death.error.value
    after = box.run_code("import os; os.environ['OWN']")
    assert (after.text, stderr(after)) == ("sandbox's", "")


def test_a_death_between_cells_is_told_once(box):
    pid = value(box, "import os; os.getpid()")
    box.commands.run(f"kill -9 {pid}; while [ -e /proc/{pid} ]; do :; done", user="root")
    after = box.run_code("1")
    assert after.text == "1"
    assert "the kernel had died" in stderr(after)
    assert stderr(box.run_code("2")) == ""


def test_huge_output_is_cut_and_says_so(box):
    ours = sandlot.Sandbox.connect(box.sandbox_id)
    text = printed(ours.run_code("print('a' * 30_000_000); print('the end')"))
    assert text.startswith("a" * transcript.MAX_TEXT + "\n[sandlot: 21,595,017 bytes were cut")
    assert text.endswith("a\nthe end\n")
    assert len(text) < transcript.MAX_TEXT + 20_000

    assert "characters were cut" in value(ours, "'b' * 5_000_000")
    assert len(ours.run_code("raise ValueError('c' * 10**6)").error.traceback) < 40_000
    many = ours.run_code("for i in range(1005): display(i)\n1/0")
    assert (len(many.results), many.error.name) == (1000, "ZeroDivisionError")
    assert "5 results were cut" in stderr(many)
    large = ours.run_code("display({'text/html': 'd' * 17_000_000, 'text/plain': 'e'}, raw=True)")
    assert large.results[0].formats() == ["text"]
    assert "html was cut" in stderr(large)


def test_variables_last_for_their_cell_or_their_sandbox(box):
    read = "import os; [os.getenv(name) for name in ('OWN', 'ONCE', 'SANDLOT_KERNEL')]"
    lent = box.run_code(read, envs={"OWN": "cell's", "ONCE": "é\n"})
    assert lent.results[0].json == ["cell's", "é\n", None]
    assert box.run_code(read).results[0].json == ["sandbox's", None, None]
    box.run_code("os.environb[b'ONCE'] = b'\\xff'")
    assert value(box, "1", envs={"ONCE": ""}) == "1"


def test_a_context_runs_its_cells_in_turn_and_others_alongside(box):
    other = box.create_code_context(cwd="/tmp")
    box.run_code("import os, time; n = 0")
    step = "m = n; time.sleep(0.01); n = m + 1; n"
    with ThreadPoolExecutor(8) as threads:
        waiting = threads.submit(box.run_code, "while not os.path.exists('/tmp/go'): pass")
        box.run_code("open('go', 'w').close()", context=other)
        assert waiting.result().error is None
        assert sorted(map(int, threads.map(lambda _: value(box, step), range(8)))) == [*range(1, 9)]
    assert box.run_code("n", context=other).error.name == "NameError"


@pytest.mark.parametrize("verb", ["restart", "remove"])
def test_restarting_or_removing_a_context_ends_its_cell(box, verb):
    context = box.create_code_context(language="py", cwd="~")
    assert (context.language, context.cwd) == ("python", "/home/user")
    assert box.list_code_contexts()[-1] == context
    change = getattr(box, f"{verb}_code_context")
    cell = "x = 1; print(x)\nwhile True: pass"
    ended = box.run_code(cell, context=context, on_stdout=lambda _: change(context))
    assert f"the context was {verb.removesuffix('e')}ed" in ended.error.value
    if verb == "restart":
        after = box.run_code("x", context=context)
        assert (after.error.name, after.execution_count, stderr(after)) == ("NameError", 1, "")
    else:
        assert context not in box.list_code_contexts()
        assert box.commands.run("pgrep -c python || true").stdout == "0\n"
        with pytest.raises(NotFoundException):
            box.run_code("1", context=context)


def test_a_default_context_that_is_removed_comes_back_empty(box):
    for language, code in (("python", "x = 1"), ("bash", "x=1")):
        box.run_code(code, language=language)
        box.remove_code_context(f"default-{language}")
    assert box.run_code("x").error.name == "NameError"
    assert printed(box.run_code("echo ${x-gone}", language="bash")) == "gone\n"


def test_kernels_run_as_root_or_as_asked_and_are_no_commands(box):
    ours = sandlot.Sandbox.connect(box.sandbox_id)
    who = "import getpass, os; getpass.getuser(), os.getcwd()"
    assert value(ours, who) == "('root', '/home/user')"
    assert value(ours, who, context=ours.create_code_context(user="user")) == (
        "('user', '/home/user')"
    )
    assert box.commands.list() == []
    assert box.commands.run("ss -Hltun").stdout.count("49999") == 0
    with pytest.raises(sandlot.InvalidArgumentException, match="no user named 'nobody-here'"):
        ours.create_code_context(user="nobody-here")


def test_what_cannot_start_is_refused_and_leaves_no_context(box):
    before = box.list_code_contexts()
    with pytest.raises(SandboxException, match="cannot use '/nowhere' as the working directory"):
        box.create_code_context(cwd="/nowhere")
    with pytest.raises(SandboxException, match="the kernel for cobol did not start"):
        box.run_code("1", language="cobol")
    box.commands.run("rm /usr/bin/node /usr/bin/python /usr/bin/python3", user="root")
    for language, program in (("js", "node"), ("python", "python3")):
        with pytest.raises(SandboxException, match=f"need {program} on its PATH"):
            box.run_code("1", language=language)
    assert box.list_code_contexts() == before


def test_a_sandbox_that_is_killed_ends_its_cell(box):
    with pytest.raises(TimeoutException, match="killed"):
        box.run_code("print(1)\nwhile True: pass", on_stdout=lambda _: box.kill())
