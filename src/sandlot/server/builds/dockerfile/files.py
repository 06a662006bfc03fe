"""COPY, ADD, and the mounts of RUN."""

import posixpath
import re
import stat
from collections.abc import Awaitable, Callable, Mapping
from urllib.parse import unquote, urlsplit

from sandlot.server.builds import actions, sources, users
from sandlot.server.builds.actions import Loan
from sandlot.server.builds.dockerfile import syntax
from sandlot.server.builds.dockerfile.state import State
from sandlot.server.builds.dockerfile.syntax import Instruction
from sandlot.server.builds.job import Job
from sandlot.server.errors import InvalidArgument, Unsupported
from sandlot.server.layers.copying import Copy
from sandlot.server.layers.editor import Editor
from sandlot.server.layers.erofs import Meta

# The layers of what --from names, or of the context.
Layers = Callable[[str | None], Awaitable[tuple[str, ...]]]


def _octal(text: str, what: str) -> int:
    if not re.fullmatch(r"0?[0-7]{1,4}", text):
        raise Unsupported(f"{what} must be octal, like 755, and not {text[:50]!r}")
    return int(text, 8)


async def lent_files(job: Job, files: Mapping[str, str], mode: int = 0o644) -> tuple[str, ...]:
    def write(editor: Editor) -> None:
        for path, content in files.items():
            editor.write(path, content.encode(), mode)

    layer = await actions.edited(job, (), ("files", files, mode), write, shown=False)
    return (layer,) if layer else ()


async def copy(job: Job, state: State, instruction: Instruction, layers_of: Layers) -> None:
    flags = {name: await state.expand(value) for name, value in instruction.flags.items()}
    owner = None
    if spec := flags.get("chown"):
        state.stage = await users.with_ours(job, state.stage, spec)
        owner = await users.owner(job, state.stage, spec)
    mode = _octal(flags["chmod"], "--chmod") if flags.get("chmod") else None
    destination = await state.path(instruction.args[-1])
    words = [each for each in instruction.args[:-1] if instruction.is_json or each[:2] != "<<"]
    paths = [await state.expand(word) for word in words]
    urls = [each for each in paths if syntax.is_url(each)]
    if urls and instruction.name == "COPY":
        raise InvalidArgument("COPY cannot fetch a URL; ADD can")
    if "checksum" in flags and not (len(paths) == len(urls) == 1):
        raise InvalidArgument("--checksum needs one source, which is a URL")

    async def take(layers: tuple[str, ...], patterns: list[str], unpack: bool = False) -> None:
        order = Copy("add" if unpack else "copy", patterns, destination, owner, mode)
        state.stage = await actions.copy(job, state.stage, layers, order)

    if local := [each for each in paths if each not in urls]:
        layers = await layers_of(instruction.flags.get("from"))
        await take(layers, local, unpack=instruction.name == "ADD")
    for url in urls:
        await take(await _download(job, url, flags.get("checksum")), ["*"])
    for heredoc in instruction.heredocs:
        content = syntax.body(heredoc)
        content = await state.expand(content, raw=True) if heredoc.expand else content
        await take(await lent_files(job, {posixpath.basename(heredoc.name): content}), ["*"])


async def _download(job: Job, url: str, checksum: str | None) -> tuple[str, ...]:
    if checksum and not re.fullmatch("sha256:[0-9a-f]{64}", checksum):
        raise Unsupported("--checksum must be sha256: and 64 hexadecimal digits")
    try:
        name = posixpath.basename(unquote(urlsplit(url).path))
    except ValueError:
        raise InvalidArgument("its URL is not valid") from None
    name = "__unnamed__" if name in ("", ".", "..") else name
    return await sources.download(job, url, name, checksum and checksum.removeprefix("sha256:"))


async def mount(
    job: Job, state: State, given: Mapping[str, str], before: Loan, layers_of: Layers
) -> Loan:
    """Each is a copy or an empty folder, and what is written to it is dropped."""
    options = {name: await state.expand(value) for name, value in given.items()}
    target, kind = (await state.path(given["target"])).rstrip("/"), given["type"]
    if not target:
        raise InvalidArgument("the root cannot be the target of a mount")
    beneath, source = state.stage.layers + before.layers, options.get("source", ".")
    layers = await layers_of(given.get("from")) if kind == "bind" else ()
    is_file = await job.look(layers, lambda x: bool((y := x.follow(source)) and not y.is_folder))
    mode = _octal(options.get("mode", "1777" if kind == "tmpfs" else "755"), "a mount's mode")
    ids = [options.get(each, "0") for each in ("uid", "gid")]
    if not all(re.fullmatch(r"[0-9]{1,10}", each) for each in ids):
        raise InvalidArgument("a mount's uid and gid must be numbers")

    def clear(editor: Editor) -> None:
        editor.make_folders((real := editor.resolve(target))[:-1])
        meta = Meta(stat.S_IFDIR | mode, int(ids[0]), int(ids[1]), editor.now)
        editor.writer.folder(real, meta).opaque = True

    made = []
    if not is_file:
        made.append(await actions.edited(job, beneath, ("clear", target, mode, ids), clear))
    if kind == "bind" and (layers or source != "."):
        order = Copy("copy", [source], target)
        made.append(await actions.copied(job, (*beneath, *filter(None, made)), layers, order))
    return Loan(tuple(filter(None, made)), (target,))
