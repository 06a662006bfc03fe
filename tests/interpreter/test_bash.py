import pytest
from e2b import SandboxException, TimeoutException
from e2b_code_interpreter import Sandbox

from tests.interpreter.cells import printed, stderr


@pytest.fixture(scope="module")
def bash(server):
    with Sandbox.create("base", envs={"OWN": "it's\nhere", "not-a-name": "x"}) as sandbox:
        yield lambda code, **options: sandbox.run_code(code, language="bash", **options)


def test_variables_functions_and_the_folder_last(bash):
    bash("declare a=1; f() { echo $a $PWD; }; cd /tmp; source ~user/.bashrc")
    after = bash("f; echo \"$OWN\" 'a\\b' é !x; cat <<EOF >&2\n$a\nEOF")
    assert (printed(after), stderr(after)) == ("1 /tmp\nit's\nhere a\\b é !x\n", "1\n")
    assert printed(bash("sh -c 'echo \"$ONCE\"'", envs={"ONCE": "$(x) '\\"})) == "$(x) '\\\n"
    assert printed(bash("echo ${ONCE-gone}")) == "gone\n"


@pytest.mark.parametrize(
    ("code", "status"),
    [
        ("false", 1),
        ("exit 3; echo no", 3),
        ("set -e; g() { false; echo no; }; false || true; g; echo no", 1),
        ("set -e; (exit 4; echo no); echo no", 4),
        ("echo ${nothing?}; echo no", 1),
        ("echo 'unclosed", 2),
        ("read answer", 1),
    ],
)
def test_what_would_end_a_script_ends_only_the_cell(bash, code, status):
    bash("kept=yes")
    failed = bash(code)
    assert (failed.error.value, failed.logs.stdout) == (f"exit status {status}", [])
    assert printed(bash("false; echo $kept")) == "yes\n"


@pytest.mark.parametrize(
    "endless", ["sleep 100", "h() { while :; do :; done; }; while :; do h; done"]
)
def test_a_timeout_ends_the_cell_but_not_its_background_jobs(bash, endless):
    started = bash("sleep 100 & job=$!")
    assert stderr(started) == ""
    with pytest.raises(TimeoutException):
        bash(f"{endless}; job=overwritten", timeout=0.3)
    assert printed(bash("ps -o comm= $job; kill $job")) == "sleep\n"


def test_what_bash_cannot_hold_is_refused(bash):
    with pytest.raises(SandboxException, match="NUL"):
        bash("echo \0")
    with pytest.raises(SandboxException, match="not a name that bash allows"):
        bash("true", envs={"a; b": "c"})
