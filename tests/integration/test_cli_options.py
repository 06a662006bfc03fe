"""Reading the command line and --env-file."""

import inspect
from pathlib import Path

import pytest
from typer.main import get_command

from sandlot.cli import app, jobs, shortcut, variables
from sandlot.cli.errors import Failure

ENV_FILE = """\
# a comment

export PLAIN=one two  # and another
SPACED = café
LITERAL='$HOME #1'
UNEXPANDED=${PLAIN}
LINES="a
b\\tc"
EMPTY=
"""
IN_ENV_FILE = {
    "PLAIN": "one two",
    "SPACED": "café",
    "LITERAL": "$HOME #1",
    "UNEXPANDED": "${PLAIN}",
    "LINES": "a\nb\tc",
    "EMPTY": "",
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_an_env_file_is_read_however_it_was_saved(tmp_path, encoding, newline):
    (tmp_path / "env").write_text(ENV_FILE, encoding, newline=newline)
    assert variables.gather(None, [tmp_path / "env"]) == IN_ENV_FILE


@pytest.mark.parametrize(
    "line", [b"secret", b"A: secret", b'A="secret', b"=secret", b"A=secret\xe9"]
)
def test_a_bad_line_is_named_by_number_and_not_quoted(tmp_path, line):
    (tmp_path / "env").write_bytes(b"OK=1\r\n\r\n\r\n" + line + b"\r\nLAST=1\r\n")
    with pytest.raises(Failure, match="line 4,") as failure:
        variables.gather(None, [tmp_path / "env"])
    assert "secret" not in f"{failure.value} {failure.value.hint}"


def test_an_endless_env_file_is_refused():
    with pytest.raises(Failure, match="larger than 1 MiB"):
        variables.gather(None, [Path("/dev/zero")])


@pytest.mark.parametrize(
    ("path", "table"),
    [(["run"], shortcut.RUN_OPTIONS), (["sandbox", "exec"], shortcut.EXEC_OPTIONS)],
)
def test_the_shortcut_knows_the_same_options_as_typer(path, table):
    command = get_command(app.build(path))
    for name in path:
        command = command.commands[name]
    known = {
        flag: each.name
        for each in command.params
        for flag in (*each.opts, *each.secondary_opts)
        if flag.startswith("-")
    }
    assert known == {flag: option.name for flag, option in table.items()}


@pytest.mark.parametrize(
    "line",
    [
        "run -t x --copy . --ignore a --ignore=b --cpus 1 --memory=2G --timeout 5m ls -l",
        "run -e A=1 --env=B=2 --env-file f -u a -u b -w -n --tty --no-tty -n -- -x --",
        "run --no-internet --allow a --allow=b --deny c --header=h=N:v --egress-proxy p:1 ls",
        "sandbox exec -n box --timeout=1.5 -e A -- git log -- file",
        "sandbox exec -- box ls -e",
    ],
)
def test_the_shortcut_reads_a_line_as_typer_does(line, monkeypatch):
    calls = []

    def recorder(function):
        def record(*arguments, **options):
            given = inspect.signature(function).bind(*arguments, **options).arguments
            given |= given.pop("options", {})
            calls.append({name: value for name, value in given.items() if value is not None})

        return record

    for name in ("in_throwaway", "in_existing"):
        monkeypatch.setattr(jobs, name, recorder(getattr(jobs, name)))
    shortcut.recognise(words := line.split())()
    app.invoke(app.build(words), words)
    assert {"no_stdin": False} | calls[0] == calls[1]


@pytest.mark.parametrize(
    "line", ["run", "run --", "run --help", "run --tty=1 ls", "run --cpus x ls", "sandbox exec box"]
)
def test_the_shortcut_leaves_the_rest_to_typer(line):
    assert shortcut.recognise(line.split()) is None
