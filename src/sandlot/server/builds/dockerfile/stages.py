"""Builds a Dockerfile's stages, one instruction at a time."""

import posixpath
from dataclasses import replace
from functools import partial

from sandlot.server.builds import actions, furnishing, sources, users
from sandlot.server.builds.actions import Loan
from sandlot.server.builds.dockerfile import files, plan, syntax
from sandlot.server.builds.dockerfile.plan import Origin, Section
from sandlot.server.builds.dockerfile.state import State
from sandlot.server.builds.dockerfile.syntax import Instruction
from sandlot.server.builds.job import Job
from sandlot.server.builds.recipe import FromDockerfile
from sandlot.server.builds.stage import USER, Stage
from sandlot.server.errors import Unsupported
from sandlot.server.images.credentials import Credentials
from sandlot.server.images.reference import Reference
from sandlot.server.layers.editor import ROOT
from sandlot.server.model import Service
from sandlot.server.sandboxes.console import Order
from sandlot.server.templates import furniture

_SCRIPT = "/.sandlot-heredoc"
_STEP = "base"  # to E2B's clients, the whole file stands for the base image


class Stages:
    def __init__(self, job: Job, source: FromDockerfile, credentials: Credentials | None) -> None:
        self._job = job
        self._plan = source.plan
        self._context = source.files_hash
        self._built: dict[int, State] = {}
        origins = (y for x in self._plan.sections.values() for y in (x.origin, *x.others.values()))
        images = [each for each in origins if isinstance(each, Reference)]
        # They are for one registry: the first that is not Docker Hub, which needs none as a rule.
        images.sort(key=lambda each: each.registry == "docker.io")
        self._credentials = {each.registry: credentials for each in images[:1]}

    async def build(self) -> Stage:
        job = self._job
        for name in self._plan.unused:
            job.log.note(f"the Dockerfile has no ARG {name}", "warn")
        for number, section in self._plan.sections.items():
            with job.step(_STEP, _heading(section.first)):
                state = self._built[number] = await self._begin(section.origin)
            for instruction in section.instructions:
                with job.step(_STEP, _heading(instruction)):
                    await self._apply(state, instruction, section)
        with job.step(_STEP, "add Sandlot's user and files"):
            return await self._finish(state)

    async def _begin(self, origin: Origin, for_files: bool = False) -> State:
        job, escape = self._job, self._plan.escape
        if isinstance(origin, int):
            parent = self._built[origin]
            return replace(parent, scope=dict(parent.scope), has_own_cmd=False)
        if origin is None:
            return State.of(Stage(user=""), {}, escape)
        if isinstance(origin, str):
            stage = Stage.of(await job.inherit(origin))
            return State.of(
                replace(stage, user="" if stage.user == USER else stage.user), {}, escape
            )
        stage, config = await sources.pull(job, origin, self._credentials.get(origin.registry))
        if config.get("OnBuild") and not for_files:
            raise Unsupported(f"{origin} has ONBUILD instructions, which are not supported")
        workdir = posixpath.join("/", config["WorkingDir"]) if config.get("WorkingDir") else None
        if workdir and not for_files:
            stage = await actions.make_folder(job, stage, workdir, ROOT)
        return State.of(
            replace(stage, user=config.get("User", ""), workdir=workdir), config, escape
        )

    async def _layers(self, section: Section, name: str | None) -> tuple[str, ...]:
        if name is None:
            return await sources.context(self._job, self._context)
        return (await self._begin(section.others[name], for_files=True)).stage.layers

    async def _apply(self, state: State, instruction: Instruction, section: Section) -> None:
        job, args, layers_of = self._job, instruction.args, partial(self._layers, section)
        match instruction.name:
            case "RUN":
                await self._run(state, instruction, layers_of)
            case "COPY" | "ADD":
                await files.copy(job, state, instruction, layers_of)
            case "ARG":
                given, outer = self._plan.given, self._plan.outer
                await plan.declare(instruction, state.scope, given, outer, state.escape)
            case "ENV":
                pairs = zip(args[::3], args[1::3], strict=True)
                env = {await state.expand(key): await state.expand(value) for key, value in pairs}
                state.stage = state.stage.with_env(env)
                state.scope |= env
            case "USER":
                state.stage = replace(state.stage, user=await state.expand(args[0]))
            case "WORKDIR":
                path = posixpath.normpath(await state.path(args[0]))
                stage = await users.with_ours(job, state.stage, state.user)
                user = await users.identity(job, stage, state.user)
                stage = await actions.make_folder(job, stage, path, (user.uid, user.gid))
                state.stage = replace(stage, workdir=path)
            case "VOLUME":
                for word in args:
                    state.stage = await actions.make_folder(
                        job, state.stage, await state.path(word), ROOT
                    )
            case "SHELL":
                state.shell = args
            case "CMD":
                state.cmd = _argv(state, args, instruction.is_json)
                state.has_own_cmd = state.has_own_command = True
            case "ENTRYPOINT":
                state.entrypoint = _argv(state, args, instruction.is_json)
                state.cmd, state.has_own_command = state.cmd if state.has_own_cmd else (), True
            case "HEALTHCHECK":
                state.healthcheck = _argv(state, args[1:], instruction.is_json)
            case _:
                job.log.note(f"{instruction.name} has no effect on a sandbox")

    async def _run(self, state: State, instruction: Instruction, layers_of: files.Layers) -> None:
        job, heredocs = self._job, instruction.heredocs
        state.stage = await users.with_ours(job, state.stage, state.user)
        await users.identity(job, state.stage, state.user)
        loan = Loan(await files.lent_files(job, furniture.NAMES), tuple(furniture.NAMES))
        for mount in instruction.mounts:
            loan += await files.mount(job, state, mount, loan, layers_of)
        args = instruction.args
        if len(heredocs) == 1 and len(args[0].replace("<< ", "<<").split()) == 1:
            args = (syntax.body(heredocs[0]),)
            if args[0].startswith("#!"):
                loan += Loan(await files.lent_files(job, {_SCRIPT: args[0]}, 0o755), (_SCRIPT,))
                args = (_SCRIPT,)
        elif heredocs:
            args = ("\n".join([args[0], *(each.content + each.name for each in heredocs)]),)
        proxies = {name: x for name, x in self._plan.given.items() if name in plan.PROXY_ARGS}
        argv = _argv(state, args, instruction.is_json)
        order = Order(argv, state.user, state.workdir, state.scope, login=False)
        internet = instruction.flags.get("network") != "none"
        state.stage = await actions.run(job, state.stage, order, loan, internet, proxies)

    async def _finish(self, state: State) -> Stage:
        """As in E2B, sandboxes default to `user` at home. Their service runs as in Docker."""
        stage = await furnishing.furnished(self._job, state.stage, like_e2b=False)
        if state.has_own_command:
            argv = (() if state.entrypoint == ("",) else state.entrypoint) + state.cmd
            service = Service(argv, state.healthcheck, state.user, state.workdir) if argv else None
            stage = replace(stage, service=service, service_is_optional=True)
        return replace(stage, user=stage.user or USER)


def _argv(state: State, args: tuple[str, ...], is_json: bool) -> tuple[str, ...]:
    return args if is_json or not args else (*state.shell, " ".join(args))


def _heading(instruction: Instruction) -> str:
    return f"{instruction.text.strip()[:150]} (line {instruction.line})"
