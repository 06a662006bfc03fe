"""The kernel for JavaScript and TypeScript, through E2B's client."""

import base64

import pytest
from e2b import SandboxException, TimeoutException
from e2b_code_interpreter import Sandbox

from tests.interpreter.cells import printed, stderr, value
from tests.pause import guest


@pytest.fixture(scope="module")
def box(server):
    with Sandbox.create("base", envs={"GREETING": "hello"}) as sandbox:
        yield sandbox


@pytest.fixture(scope="module")
def typed(interpreter):
    with Sandbox.create(**interpreter.options) as sandbox:
        yield sandbox


def js(box, code, **options):
    return value(box, code, language="javascript", **options)


def run(box, code, **options):
    return box.run_code(code, language="javascript", **options)


def test_any_declaration_lasts_and_can_be_made_again_in_any_way(box):
    js(box, "const {a, b: [c, ...d]} = {a: 1, b: [2, 3]}; let e; for (var i = 0; i < 4; i++);")
    js(box, "class Cart { size = 5 }\nconst early = total()\nfunction total() { return a + c }")
    assert js(box, "[d, e, i, new Cart().size, early]") == "[ [ 3 ], undefined, 4, 5, 3 ]"
    assert run(box, "a = 9").error.value == "Assignment to constant variable."
    assert js(box, "let a = 10; function c() {}; c = 20; const Cart = 0; total()") == "30"


def test_a_cell_may_take_the_names_of_globals(box):
    context = box.create_code_context(language="javascript")
    code = "const crypto = 1, JSON = 2, setImmediate = 3; function process() {}; console.log(JSON)"
    assert printed(box.run_code(code, context=context)) == "2\n"
    assert value(box, "[crypto]", context=context, envs={"A": "b"}) == "[ 1 ]"
    box.remove_code_context(context)


@pytest.mark.parametrize(
    ("code", "text", "json"),
    [
        ("'é\\x7f😀'", "é\x7f😀", None),
        ("await Promise.resolve(1) + 1", "2", None),
        ("Promise.resolve(null) // a comment", "null", None),
        ("{a: [1, NaN]}", "{ a: [ 1, NaN ] }", {"a": [1, None]}),
        ("[new Map]", "[ Map(0) {} ]", None),
        ("const loop = []; loop.push(loop); loop", "<ref *1> [ [Circular *1] ]", None),
        ("export const shared = 1n; export default 2; shared", "1n", None),
    ],
)
def test_the_last_expression_is_the_result(box, code, text, json):
    (result,) = run(box, code).results
    assert (result.is_main_result, result.text, result.json) == (True, text, json)


def test_undefined_is_no_result_and_output_is_in_order(box):
    execution = run(
        box,
        """
        import { execSync } from "node:child_process"
        console.log("x".repeat(300000))
        execSync("node -p 1", { stdio: "inherit" })
        process.stdout.write("y".repeat(300000))
        console.error("careful")
        """,
    )
    assert printed(execution) == "x" * 300_000 + "\n1\n" + "y" * 300_000
    assert (stderr(execution), execution.results) == ("careful\n", [])


def test_display_gives_rich_results(box):
    code = "display({png: Buffer.from('image'), html: '<b>'}); display({rows: 2}); 'last'"
    rich, plain, last = run(box, code).results
    assert (base64.b64decode(rich.png), rich.html, rich.is_main_result) == (b"image", "<b>", False)
    assert (plain.json, last.text) == ({"rows": 2}, "last")


def test_huge_results_are_cut_and_say_so(box):
    text = js(box, "'x'.repeat(3e6)")
    assert len(text) < (1 << 20) + 100
    assert "characters were cut" in text
    execution = run(box, "display({html: 'x'.repeat(17 << 20), text: 'small'})")
    assert [(each.text, each.html) for each in execution.results] == [("small", None)]
    assert "html was cut" in stderr(execution)


def test_modules_come_from_the_folder_then_from_global_ones_even_if_installed_late(box):
    assert "npm install late" in run(box, "import late from 'late'").error.value
    assert "npm install old" in run(box, "require('old')").error.value
    files = {
        "node_modules/late/package.json": '{"type": "module", "exports": "./main.js"}',
        "node_modules/late/main.js": "export default 'near'; export const named = 1",
        "/usr/local/lib/node_modules/late/index.js": "module.exports = 'far'",
        "/usr/local/lib/node_modules/old/package.json": '{"main": "old.js"}',
        "/usr/local/lib/node_modules/old/old.js": "Object.assign(exports, {hidden: 2})",
        "effect.mjs": "globalThis.effect = 3",
    }
    box.files.write_files([{"path": path, "data": data} for path, data in files.items()])
    js(box, "import late, {named as n} from 'late'; import * as all from 'late'")
    js(
        box,
        "import {hidden} from 'old'; import './effect.mjs'; const {named} = await import('late')",
    )
    code = "[late, n, all.named, hidden, effect, require('old').hidden, named]"
    assert run(box, code).results[0].json == ["near", 1, 1, 2, 3, 2, 1]
    assert run(box, "import {absent} from 'late'").error.name == "SyntaxError"


def test_errors_have_the_cell_s_frames_and_no_others(box):
    error = run(box, "function fail() {\n  throw new RangeError('no')\n}\nawait 1\nfail()").error
    assert (error.name, error.value) == ("RangeError", "no")
    assert [line.split(":")[1] for line in error.traceback.splitlines()] == [" no", "2", "5"]
    assert run(box, "throw {code: 7}").error.value == "{ code: 7 }"
    error = run(box, "1\nlet x = = 2").error
    assert error.name == "SyntaxError"
    assert error.traceback.endswith("let x = = 2\n        ^")


def test_errors_that_nothing_catches_are_printed(box):
    code = """
    Promise.reject(new Error("rejected"))
    setTimeout(() => { throw new Error("thrown") })
    await new Promise((resolve) => setTimeout(resolve, 20, "alive"))
    """
    execution = run(box, code)
    assert execution.text == "alive"
    assert "Uncaught Error: rejected" in stderr(execution)
    assert "Uncaught Error: thrown" in stderr(execution)


@pytest.mark.parametrize(
    "code",
    [
        "while (true) {}",
        "await new Promise(() => {})",
        "await require('fs/promises').stat('.'); while (true) {}",
        "await new Promise(() => setTimeout(() => { while (true) {} }))",
        "while (true) try { await new Promise((r) => setTimeout(r, 1)); kept++ } catch {}",
    ],
)
def test_a_timeout_stops_the_cell_and_keeps_the_state(box, code):
    js(box, "let kept = 1")
    with pytest.raises(TimeoutException):
        run(box, code, timeout=0.3)
    check = "const was = kept; await new Promise((r) => setTimeout(r, 20)); was === kept"
    assert js(box, check) == "true"


def test_children_work_and_cannot_read_requests(box):
    child = "(require('worker_threads').parentPort?.postMessage(1), process.send?.(2))"
    box.files.write("child.js", child)
    code = """
    const children = require("child_process"), { Worker } = require("worker_threads")
    const said = (child) => new Promise((resolve) => child.on("message", resolve));
    [
      await said(new Worker("./child.js")),
      await said(children.fork("child.js")),
      children.execSync("cat; printenv SANDLOT_KERNEL; true", { stdio: ["inherit"] }).length,
    ]
    """
    assert js(box, code) == "[ 1, 2, 0 ]"


def test_a_cell_s_variables_last_for_that_cell(box):
    code = "[process.env.GREETING, process.env.OTHER].join()"
    assert js(box, code, envs={"GREETING": "hi", "OTHER": "x"}) == "hi,x"
    assert js(box, code) == "hello,"


def test_exit_is_an_error_and_the_next_cell_works(box):
    assert "3" in run(box, "process.exit(3)").error.value
    assert js(box, "process.cwd()") == "/home/user"


def test_forks_keep_the_state_and_draw_their_own_numbers(server, box):
    js(box, "const draw = Math.random")
    with box.fork()[0] as copy:
        guest.hibernate(server, copy)
        copy.connect()
        with pytest.raises(TimeoutException):
            run(copy, "while (true) {}", timeout=0.3)
        draws = {float(js(each, "draw()")) for each in (box, copy)}
        assert js(copy, "process.env.E2B_SANDBOX_ID") == copy.sandbox_id
    assert len(draws) == 2
    assert all(0 <= each < 1 for each in draws)


def test_typescript_without_a_compiler_says_how_to_get_one(box):
    with pytest.raises(SandboxException, match="npm install -g typescript"):
        box.run_code("1", language="typescript")


def test_typescript_keeps_state_and_unused_imports_and_does_not_check_types(typed):
    first = """
    import { existsSync, PathLike } from "fs"
    enum Size { Small, Large }
    class Box<T> { constructor(public item: T) {} }
    const wrong: number = "text"
    """
    assert value(typed, first, language="ts") is None
    second = "[existsSync('/' as PathLike), Size.Large, await new Box<string>(wrong).item]"
    assert value(typed, second, language="ts") == "[ true, 1, 'text' ]"


def test_typescript_s_errors_name_the_lines_as_written(typed):
    error = typed.run_code("interface A {\n  a: 1\n}\n\nthrow new Error('no')", "ts").error
    assert error.traceback.endswith(":5:7")
    error = typed.run_code("const x: = 1", "ts").error
    assert (error.name, error.value) == ("SyntaxError", "Type expected.")
