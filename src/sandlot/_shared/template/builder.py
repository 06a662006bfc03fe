"""A template's steps."""

import os
import posixpath
import shlex
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NoReturn, NotRequired, Self, TypedDict

from sandlot._shared.template.arguments import StrPath, caller, invalid, octal, whole, word, words
from sandlot._shared.template.ready import ReadyCmd
from sandlot._shared.template.recipe import Recipe, Step
from sandlot.exceptions import InvalidArgumentException, UnsupportedException

Paths = StrPath | Sequence[StrPath]
Words = str | Sequence[str]


class CopyItem(TypedDict):
    """The arguments of one `copy`, under E2B's names."""

    src: Paths
    dest: StrPath
    forceUpload: NotRequired[Literal[True] | None]
    user: NotRequired[str | None]
    mode: NotRequired[int | None]
    resolveSymlinks: NotRequired[bool | None]
    gzip: NotRequired[bool | None]


def _flags(flags: Mapping[str, object]) -> list[str]:
    return [flag for flag, wanted in flags.items() if wanted]


def _within_context(source: str) -> str:
    portable = source.replace(os.sep, "/")
    if Path(source).anchor or posixpath.normpath(portable).partition("/")[0] == "..":
        raise invalid(
            f"{source!r} is outside the build's context",
            "Give a relative path that stays inside the context's folder.",
        )
    return portable


class TemplateFinal:
    """A template that takes no more steps. Pass it to `Template.build`."""

    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe


class TemplateBuilder:
    """Each call adds a step, and returns the builder. Nothing happens until `Template.build`.

    `user`, where a step takes one, runs that step alone as someone else.
    """

    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe
        self._force = recipe.force
        self._origin: str | None = None

    def _add(self, kind: Any, args: Iterable[str], **upload: Any) -> Self:
        force = self._force or upload.get("force_upload", False)
        origin = self._origin or "{}, line {}".format(*caller())
        self._recipe.steps.append(Step(kind, tuple(args), force, origin, **upload))
        return self

    def copy(
        self,
        src: Paths,
        dest: StrPath,
        force_upload: Literal[True] | None = None,
        user: str | None = None,
        mode: int | None = None,
        resolve_symlinks: bool | None = None,
        gzip: bool | None = None,
    ) -> Self:
        """Copies files, or a folder's content, from the context, less what is ignored.

        Args:
            src: Relative to the context. It may hold `*`, `?`, `[…]` and `**`.
            dest: A relative one starts at the working directory.
            force_upload: Sends the files even if the server has them, and rebuilds from here.
            user: Their owner, as `name` or `name:group`. By default the current user.
            resolve_symlinks: Copies what links lead to, in place of the links.
            gzip: Whether to compress the upload. By default, unless the server is on this machine.
        """
        rest = word(dest, "dest"), word(user, "user") if user else ""
        for source in words(src, "src"):
            self._add(
                "COPY",
                [_within_context(source), *rest, "" if mode is None else octal(mode)],
                force_upload=bool(force_upload),
                resolve_symlinks=bool(resolve_symlinks),
                gzip=gzip,
            )
        return self

    def copy_items(self, items: Iterable[CopyItem]) -> Self:
        """Calls `copy` for each item."""
        for item in items:
            if not {"src", "dest"} <= set(item) <= CopyItem.__annotations__.keys():
                known = ", ".join(CopyItem.__annotations__)
                raise InvalidArgumentException(f"an item needs src and dest, and can have {known}")
            self.copy(
                item["src"],
                item["dest"],
                item.get("forceUpload"),
                item.get("user"),
                item.get("mode"),
                item.get("resolveSymlinks"),
                item.get("gzip"),
            )
        return self

    def run_cmd(self, command: Words, user: str | None = None) -> Self:
        """Runs a shell command. A list of them is one step, which stops at the first failure."""
        users = [word(user, "user")] if user else []
        return self._add("RUN", [" && ".join(words(command, "command")), *users])

    def _run_on(self, program: list[str], operands: list[str], user: str | None) -> Self:
        ending = ["--"] if any(each.startswith("-") for each in operands) else []
        return self.run_cmd(shlex.join([*program, *ending, *operands]), user)

    def remove(
        self, path: Paths, force: bool = False, recursive: bool = False, user: str | None = None
    ) -> Self:
        """Runs `rm`. Wildcards are not expanded."""
        program = ["rm", *_flags({"-r": recursive, "-f": force})]
        return self._run_on(program, words(path, "path"), user)

    def rename(
        self, src: StrPath, dest: StrPath, force: bool = False, user: str | None = None
    ) -> Self:
        """Runs `mv`."""
        program = ["mv", *_flags({"-f": force})]
        return self._run_on(program, [word(src, "src"), word(dest, "dest")], user)

    def make_dir(self, path: Paths, mode: int | None = None, user: str | None = None) -> Self:
        """Makes folders, and those above them."""
        program = ["mkdir", "-p", *([] if mode is None else ["-m", octal(mode)])]
        return self._run_on(program, words(path, "path"), user)

    def make_symlink(
        self, src: StrPath, dest: StrPath, user: str | None = None, force: bool = False
    ) -> Self:
        """Makes `dest` a link to `src`."""
        program = ["ln", "-s", *_flags({"-f": force})]
        return self._run_on(program, [word(src, "src"), word(dest, "dest")], user)

    def git_clone(
        self,
        url: str,
        path: StrPath | None = None,
        branch: str | None = None,
        depth: int | None = None,
        user: str | None = None,
    ) -> Self:
        """Clones a repository. With `branch`, only that one."""
        program = ["git", "clone"]
        if branch:
            program += ["--branch", word(branch, "branch"), "--single-branch"]
        if depth:
            program += ["--depth", str(whole(depth, "depth", 1, 2**31 - 1))]
        operands = [word(url, "url"), *([word(path, "path")] if path else [])]
        return self._run_on(program, operands, user)

    def _install(self, program: list[str], packages: Words | None, as_root: object) -> Self:
        names = words(packages, "packages") if packages else []
        return self.run_cmd(" ".join([*program, *names]), "root" if as_root else None)

    def pip_install(self, packages: Words | None = None, g: bool = True) -> Self:
        """Installs packages, or the project in the working directory, for all or for this user.

        As in E2B, the shell reads the names here and in the other `…_install` calls. So
        `"-r requirements.txt"` works, and a version needs quotes: `"'pandas>=2'"`.
        """
        return self._install(["pip install", *_flags({"--user": not g})], packages or ".", g)

    def npm_install(
        self, packages: Words | None = None, g: bool | None = False, dev: bool | None = False
    ) -> Self:
        """Installs packages, or those of `package.json`. `g` installs them globally."""
        return self._install(["npm install", *_flags({"-g": g, "--save-dev": dev})], packages, g)

    def bun_install(
        self, packages: Words | None = None, g: bool | None = False, dev: bool | None = False
    ) -> Self:
        """As `npm_install`, with Bun."""
        return self._install(["bun install", *_flags({"-g": g, "--dev": dev})], packages, g)

    def apt_install(
        self, packages: Words, no_install_recommends: bool = False, fix_missing: bool = False
    ) -> Self:
        """Updates apt's lists and installs packages, as root."""
        program = [
            "apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y",
            *_flags(
                {"--no-install-recommends": no_install_recommends, "--fix-missing": fix_missing}
            ),
        ]
        return self._install(program, words(packages, "packages"), True)

    def set_workdir(self, workdir: StrPath) -> Self:
        """Sets the working directory of later steps and of sandboxes, and makes it if need be."""
        return self._add("WORKDIR", [word(workdir, "workdir")])

    def set_user(self, user: str) -> Self:
        """Sets the user of later steps and of sandboxes, and makes the account if need be."""
        return self._add("USER", [word(user, "user")])

    def set_envs(self, envs: Mapping[str, str]) -> Self:
        r"""Sets variables for later steps and for sandboxes. `$NAME` is expanded, unlike `\$`."""
        if not isinstance(envs, Mapping) or not all(isinstance(v, str) for v in envs.values()):
            raise InvalidArgumentException("envs must map names to strings")
        args = [each for name in envs for each in (word(name, "a variable's name"), envs[name])]
        return self._add("ENV", args) if args else self

    def skip_cache(self) -> Self:
        """Has the steps after this run even if they are cached."""
        self._force = True
        return self

    def set_start_cmd(self, start_cmd: str, ready_cmd: str | ReadyCmd | None) -> TemplateFinal:
        """Names a service that is already up in each new sandbox, and how to tell that it is."""
        self._recipe.start = word(start_cmd, "start_cmd")
        return TemplateFinal(self._recipe) if ready_cmd is None else self.set_ready_cmd(ready_cmd)

    def set_ready_cmd(self, ready_cmd: str | ReadyCmd) -> TemplateFinal:
        """Names a command that must succeed before the template is ready."""
        command = ready_cmd if isinstance(ready_cmd, ReadyCmd) else ReadyCmd(ready_cmd)
        self._recipe.ready = command.get_cmd()
        return TemplateFinal(self._recipe)

    def add_mcp_server(self, servers: Words) -> NoReturn:
        """Raises `UnsupportedException`."""
        raise UnsupportedException(
            "add_mcp_server is not supported: it needs E2B's MCP gateway",
            hint="Install the MCP server with `run_cmd`, and start it with `set_start_cmd`.",
        )

    def beta_dev_container_prebuild(self, devcontainer_directory: StrPath) -> NoReturn:
        """Raises `UnsupportedException`."""
        raise UnsupportedException(
            "dev containers are not supported: they need Docker inside the sandbox",
            hint="Build the dev container's own Dockerfile, with `from_dockerfile`.",
        )

    def beta_set_dev_container_start(self, devcontainer_directory: StrPath) -> NoReturn:
        """Raises `UnsupportedException`."""
        self.beta_dev_container_prebuild(devcontainer_directory)


TemplateClass = TemplateFinal | TemplateBuilder


def recipe_of(template: TemplateClass) -> Recipe:
    if not isinstance(template, TemplateFinal | TemplateBuilder):
        raise InvalidArgumentException(
            f"a template is what a `from_…` call returns, not a {type(template).__name__}",
            hint="Begin with `Template().from_base_image()`, or another base.",
        )
    return template._recipe
