"""Languages that run in a Jupyter kernel, through E2B's client. R stands for them."""

import base64
import json

import pytest
from e2b import SandboxException, TimeoutException
from e2b_code_interpreter import Sandbox

from tests.harness import eventually
from tests.interpreter.cells import printed, stderr
from tests.pause import guest

# To the bridge this is not R, so it is treated as any other kernel is.
OTHER = {
    "argv": ["R", "--slave", "-e", "IRkernel::main()", "--args", "{connection_file}"],
    "display_name": "Other",
    "language": "Other",
}


@pytest.fixture(scope="module")
def box(interpreter):
    with Sandbox.create(envs={"GREETING": "hello"}, **interpreter.options) as sandbox:
        sandbox.files.write("/usr/local/share/jupyter/kernels/o/kernel.json", json.dumps(OTHER))
        yield sandbox


def r(box, code, **options):
    return box.run_code(code, language="r", **options)


def test_state_output_and_errors(box):
    first = r(box, "x <- 41; print(getwd()); message('careful'); system('echo child')")
    assert sorted(printed(first).splitlines()) == ['[1] "/home/user"', "child"]
    assert stderr(first).strip() == "careful"
    error = r(box, "stop('no good')").error
    assert "no good" in error.value
    assert "no good" in error.traceback
    assert r(box, "x + 1").results[0].text == "[1] 42"


def test_a_plot_and_a_data_frame(box):
    table, plot = r(box, "data.frame(city = c('Oslo', 'Köln')); plot(1:3)").results
    assert base64.b64decode(plot.png).startswith(b"\x89PNG")
    assert "<td>Köln</td>" in table.html
    assert "Oslo" in table.text


def test_asking_for_input_does_not_hang(box):
    assert r(box, "readline('Name?') == ''", timeout=20).results[0].text == "[1] TRUE"


def test_a_timeout_stops_the_cell_and_keeps_the_state(box):
    r(box, "kept <- 7")
    with pytest.raises(TimeoutException):
        r(box, "while (TRUE) {}", timeout=0.5)
    assert printed(r(box, "cat(kept)")) == "7"


def test_a_cell_s_variables_last_for_that_cell(box):
    code = "cat(Sys.getenv(c('GREETING', 'OTHER'), 'unset'))"
    awkward = "\"'\\\n`é"
    assert printed(r(box, code, envs={"GREETING": awkward, "OTHER": "x"})) == f"{awkward} x"
    assert printed(r(box, code)) == "hello unset"


def test_another_language_has_the_sandbox_s_variables_but_not_a_cell_s(box):
    assert printed(box.run_code("cat(Sys.getenv('GREETING'))", "other")) == "hello"
    error = box.run_code("1", "other", envs={"A": "b"}).error
    assert "not supported for other" in error.value


def test_state_survives_a_fork_and_hibernation(interpreter, box):
    for language in ("r", "other"):  # one is reached by Unix sockets, the other by TCP
        box.run_code("saved <- runif(1) < 2", language)
    with box.fork()[0] as copy:
        guest.hibernate(interpreter, copy)
        copy.connect()
        for language in ("r", "other"):
            assert printed(copy.run_code("cat(saved)", language)) == "TRUE"
        assert printed(r(copy, "cat(Sys.getenv('E2B_SANDBOX_ID'))")) == copy.sandbox_id
        assert printed(r(copy, "cat(runif(1))")) != printed(r(box, "cat(runif(1))"))


def test_a_dead_kernel_is_an_error_and_a_removed_one_leaves_nothing(box):
    context = box.create_code_context(language="ir")
    error = box.run_code("tools::pskill(Sys.getpid(), 9)", context=context).error
    assert error.value.endswith("signal: killed")
    code = """
    system('sleep 100 & echo /proc/$!')
    cat(paste0('/proc/', Sys.getpid()), commandArgs(TRUE), '')
    """
    traces = printed(box.run_code(code, context=context)).split()
    assert [box.files.exists(each, user="root") for each in traces] == [True] * 3
    box.remove_code_context(context)
    eventually(lambda: not any(box.files.exists(each, user="root") for each in traces))


def test_a_missing_kernel_names_those_that_there_are(box):
    with pytest.raises(SandboxException, match=r"no Jupyter kernel for java: it has ir \(r\)"):
        box.run_code("1", "java")


def test_a_template_without_jupyter_says_what_it_needs(server):
    with (
        Sandbox.create("base") as sandbox,
        pytest.raises(SandboxException, match="pip install jupyter_client"),
    ):
        r(sandbox, "1")
