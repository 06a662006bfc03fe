"""Reads the usual `run` and `sandbox exec` without Typer, which would double their time.

It refuses nothing: help, mistakes and rare spellings are left to Typer. A test holds these tables
to the options that Typer knows.
"""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from sandlot._shared import quantities
from sandlot._shared.isolation import parse_isolation


class _Option(NamedTuple):
    name: str
    parse: Callable[[str], object] | bool
    """For an option that takes no value, what it stands for."""
    repeats: bool = False


def _folder(text: str) -> Path:
    if not (text and Path(text).is_dir()):
        raise ValueError(text)
    return Path(text)


def _by_flag(options: Mapping[str, _Option]) -> dict[str, _Option]:
    return {flag: option for flags, option in options.items() for flag in flags.split()}


EXEC_OPTIONS = _by_flag(
    {
        "--env -e": _Option("env", str, repeats=True),
        "--env-file": _Option("env_file", Path, repeats=True),
        "--user -u": _Option("user", str),
        "--cwd -w": _Option("cwd", str),
        "--timeout": _Option("timeout", quantities.seconds),
        "--tty": _Option("tty", True),
        "--no-tty": _Option("tty", False),
        "--no-stdin -n": _Option("no_stdin", True),
    }
)
RUN_OPTIONS = EXEC_OPTIONS | _by_flag(
    {
        "--template -t": _Option("template", str),
        "--copy": _Option("copy", _folder),
        "--ignore": _Option("ignore", str, repeats=True),
        "--cpus": _Option("cpus", int),
        "--memory": _Option("memory", quantities.mebibytes),
        "--isolation": _Option("isolation", parse_isolation),
        "--volume -v": _Option("volume", str, repeats=True),
        "--transcript": _Option("transcript", True),
        "--no-internet": _Option("no_internet", True),
        "--allow": _Option("allow", str, repeats=True),
        "--deny": _Option("deny", str, repeats=True),
        "--header": _Option("header", str, repeats=True),
        "--egress-proxy": _Option("egress_proxy", str),
    }
)


def _take(words: list[str], options: Mapping[str, _Option], found: dict[str, Any]) -> None:
    """Moves the options at the start of `words` into `found`."""
    while words[0].startswith("-"):
        if (word := words.pop(0)) == "--":
            return
        flag, equals, value = word.partition("=") if word.startswith("--") else (word, "", "")
        name, parse, repeats = options[flag]
        if isinstance(parse, bool):
            if equals:
                raise ValueError(word)
            found[name] = parse
        else:
            parsed = parse(value if equals else words.pop(0))
            found[name] = [*found.get(name, ()), parsed] if repeats else parsed


def recognise(arguments: list[str]) -> Callable[[], int] | None:
    found: dict[str, Any] = {}
    try:
        match arguments:
            case ["run", *words]:
                _take(words, RUN_OPTIONS, found)
            case ["sandbox", "exec", *words]:
                _take(words, EXEC_OPTIONS, found)
                found["sandbox_id"] = words.pop(0)
                _take(words, EXEC_OPTIONS, found)
            case _:
                return None
    except (LookupError, ValueError, OSError):
        return None
    if not words:
        return None
    from sandlot.cli import jobs

    return partial(jobs.in_existing if "sandbox_id" in found else jobs.in_throwaway, words, **found)
