"""The five kinds of step in E2B's protocol."""

import posixpath
import re
from collections.abc import Mapping
from dataclasses import replace

from sandlot.server.builds import actions, expansion, sources, users
from sandlot.server.builds.job import Job
from sandlot.server.builds.recipe import Step
from sandlot.server.builds.stage import Stage
from sandlot.server.errors import InvalidArgument, Unsupported
from sandlot.server.layers.copying import Copy
from sandlot.server.sandboxes import inputs
from sandlot.server.sandboxes.commands import BASH, SH
from sandlot.server.sandboxes.console import DEFAULT_PATH, Order

MAX_STEPS = 1000

_ARGUMENTS = {
    "RUN": range(1, 3),
    "COPY": range(2, 5),
    "ENV": range(2, 2 * inputs.MAX_VARIABLES + 1, 2),
    "WORKDIR": range(1, 2),
    "USER": range(1, 2),
}
_ACCOUNT = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]{0,31}")
# Only $NAME and ${...} are variables. No text holds a NUL, so that can be the lexer's escape.
_ESCAPE = "\0"
_PLAIN_DOLLARS = re.compile(r"\\(\$)|(\$\$+|\$(?![A-Za-z_{]))")


def check(number: int, step: Step) -> None:
    what = f"step {number}"
    if step.type not in _ARGUMENTS:
        raise Unsupported(f"{what} is a {step.type[:50]!r}; steps are {', '.join(_ARGUMENTS)}")
    if len(step.args) not in _ARGUMENTS[step.type] or not step.args[0]:
        raise InvalidArgument(f"{what} has the wrong arguments for {step.type}")
    for argument in step.args:
        inputs.check_text(argument, f"an argument of {what}", inputs.MAX_STRING)
    if step.type == "COPY":
        if not step.files_hash:
            raise InvalidArgument(f"{what} is a COPY, and needs filesHash")
        if not re.fullmatch(r"0?[0-7]{0,4}", (*step.args, "", "")[3]):
            raise InvalidArgument(f"{what} has a mode that is not octal, like 0755")


def heading(step: Step) -> str:
    """Variables' values stay out of the log."""
    shown = {"ENV": step.args[::2], "RUN": step.args[:1]}.get(step.type, step.args[:2])
    return " ".join([step.type, *shown])


async def shell(job: Job, stage: Stage, command: str) -> tuple[str, ...]:
    has_bash = await job.look(stage.layers, lambda stack: bool(stack.follow(BASH)))
    return BASH if has_bash else SH, "-l", "-c", command


async def _expand(value: str, scope: Mapping[str, str]) -> str:
    word = _PLAIN_DOLLARS.sub(lambda match: f"{_ESCAPE}$" * len(match[1] or match[2]), value)
    return await expansion.expand(word, scope, _ESCAPE, raw=True)


async def apply(job: Job, stage: Stage, step: Step) -> Stage:
    first, second, third, fourth, *_ = *step.args, "", "", ""
    if step.type == "USER":
        stage = await users.with_user(job, stage, first) if _ACCOUNT.fullmatch(first) else stage
        await users.identity(job, stage, first)
        return replace(stage, user=first)
    if step.type == "RUN":
        argv = await shell(job, stage, first)
        await users.identity(job, stage, second or stage.user)
        return await actions.run(
            job, stage, Order(argv, second or stage.user, stage.workdir, stage.env)
        )

    user = await users.identity(job, stage, stage.user)
    if step.type == "ENV":
        scope = {"PATH": DEFAULT_PATH, "HOME": user.home, "USER": user.name, **stage.env}
        values = [await _expand(each, scope) for each in step.args[1::2]]
        return stage.with_env(dict(zip(step.args[::2], values, strict=True)))
    here = stage.workdir or user.home
    if step.type == "WORKDIR":
        path = user.resolve(posixpath.join(here, first), None)
        stage = await actions.make_folder(job, stage, path, (user.uid, user.gid))
        return replace(stage, workdir=path)
    owner = await users.owner(job, stage, third) if third else (user.uid, user.gid)
    mode = int(fourth, 8) if fourth else None
    order = Copy("e2b", [first], posixpath.join(here, second), owner, mode)
    return await actions.copy(job, stage, await sources.context(job, step.files_hash), order)
