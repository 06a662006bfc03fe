"""A Dockerfile's instructions, each checked to be one that Sandlot can honour."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from e2b_dockerfile_utils import (
    DockerfileHeredoc,
    DockerfileInstruction,
    DockerfileSyntaxError,
    chomp_heredoc_content,
    parse_dockerfile_ast,
)

from sandlot.server.builds.dockerfile import words
from sandlot.server.errors import InvalidArgument, TooLarge, Unsupported
from sandlot.server.sandboxes import inputs

MAX_BYTES = 512 << 10
MAX_INSTRUCTIONS = 1000
MAX_PATTERNS = 1000
MAX_WORDS = 3000  # of one instruction
MAX_MOUNTS = 16

_COPYING = ("chown", "chmod", "link")
_FLAGS = {
    **dict.fromkeys(("ARG", "ENV", "USER", "WORKDIR", "SHELL", "CMD", "ENTRYPOINT"), ()),
    **dict.fromkeys(("VOLUME", "LABEL", "EXPOSE", "STOPSIGNAL", "MAINTAINER"), ()),
    "FROM": ("platform",),
    "RUN": ("mount", "network"),
    "COPY": ("from", *_COPYING),
    "ADD": ("checksum", *_COPYING),
    "HEALTHCHECK": ("interval", "timeout", "start-period", "start-interval", "retries"),
}
_MOUNT_OPTIONS = {
    "bind": {"source", "from", "rw", "readwrite", "ro", "readonly"},
    "cache": {"id", "sharing", "mode", "uid", "gid", "rw", "readwrite"},
    "tmpfs": set(),
}
_ALIASES = {"src": "source", "dst": "target", "destination": "target"}


@dataclass(frozen=True, slots=True)
class Instruction:
    name: str
    line: int
    text: str
    args: tuple[str, ...]
    flags: Mapping[str, str]
    mounts: tuple[Mapping[str, str], ...]
    is_json: bool
    heredocs: tuple[DockerfileHeredoc, ...]

    @property
    def others(self) -> list[str]:
        """The stages or images that it takes files from."""
        return [each["from"] for each in (self.flags, *self.mounts) if "from" in each]


def body(heredoc: DockerfileHeredoc) -> str:
    return chomp_heredoc_content(heredoc.content) if heredoc.chomp else heredoc.content


@contextmanager
def at_line(line: int) -> Iterator[None]:
    try:
        yield
    except (InvalidArgument, Unsupported, TooLarge) as error:
        raise type(error)(f"Dockerfile line {line}: {error}") from None


def parse(text: str) -> tuple[list[Instruction], str]:
    """With the escape character."""
    inputs.check_text(text, "the Dockerfile", MAX_BYTES)
    try:
        tree = parse_dockerfile_ast(text.removeprefix("\ufeff").replace("\r\n", "\n"))
    except DockerfileSyntaxError as error:
        where = f"Dockerfile line {error.line}" if error.line else "the Dockerfile"
        raise InvalidArgument(f"{where}: {str(error).partition(': ')[2][:300]}") from None
    except (ValueError, RecursionError) as error:
        raise InvalidArgument(f"the Dockerfile cannot be read: {str(error)[:300]}") from None
    if len(tree.instructions) > MAX_INSTRUCTIONS:
        raise TooLarge(f"a Dockerfile can have at most {MAX_INSTRUCTIONS:,} instructions")
    if len(words.PATTERN.findall(text)) > MAX_PATTERNS:
        raise TooLarge(f"a Dockerfile can have at most {MAX_PATTERNS:,} variables with a pattern")
    checked = []
    for each in tree.instructions:
        with at_line(each.start_line):
            checked.append(_checked(each))
    return checked, tree.escape_token


def _checked(parsed: DockerfileInstruction) -> Instruction:
    name, flags, mounts = parsed.name, {}, []
    if name not in _FLAGS:
        raise Unsupported(f"{name} is not supported")
    for flag in parsed.flags:
        key, _, value = flag.removeprefix("--").partition("=")
        if key not in _FLAGS[name]:
            raise Unsupported(f"{name} --{key[:50]} is not supported")
        if key in flags or not (value or key == "link"):
            raise InvalidArgument(f"{name} --{key} must be given once, with a value")
        if key == "mount":
            mounts.append(_mount(value))
        else:
            flags[key] = value
    if len(mounts) > MAX_MOUNTS:
        raise TooLarge(f"RUN can have at most {MAX_MOUNTS} mounts")
    if flags.get("network", "default") not in ("default", "none"):
        raise Unsupported("RUN --network can be default or none")
    if len(parsed.args) > MAX_WORDS:
        raise TooLarge(f"an instruction can have at most {MAX_WORDS:,} words")
    for argument in parsed.args:
        inputs.check_text(argument, f"an argument of {name}", MAX_BYTES)
    _check_arguments(parsed)
    return Instruction(
        *(name, parsed.start_line, parsed.original, tuple(parsed.args), flags, tuple(mounts)),
        *(parsed.json, tuple(parsed.heredocs)),
    )


def _check_arguments(parsed: DockerfileInstruction) -> None:
    name, args = parsed.name, parsed.args
    if not args and name not in ("CMD", "ENTRYPOINT"):
        raise InvalidArgument(f"{name} needs an argument")
    if name == "FROM" and not (len(args) == 1 or (len(args) == 3 and args[1].upper() == "AS")):
        raise InvalidArgument("FROM takes an image, and optionally AS and a name")
    if name in ("COPY", "ADD") and len(args) < 2:
        raise InvalidArgument(f"{name} needs a source and a destination")
    if name == "ADD" and any(_is_git(each) for each in args[:-1]):
        raise Unsupported("ADD of a git repository is not supported; use RUN git clone")
    if name == "SHELL" and not parsed.json:
        raise InvalidArgument('SHELL takes a JSON list, like ["/bin/bash", "-c"]')
    if name == "HEALTHCHECK" and (args[0].upper(), len(args) > 1) not in _HEALTHCHECKS:
        raise InvalidArgument("HEALTHCHECK takes NONE, or CMD and a command")


_HEALTHCHECKS = (("NONE", False), ("CMD", True))


def _is_git(source: str) -> bool:
    over_http = is_url(source) and source.partition("#")[0].endswith(".git")
    return over_http or source.startswith(("git@", "git://", "ssh://"))


def is_url(source: str) -> bool:
    return source.startswith(("http://", "https://"))


def _mount(text: str) -> dict[str, str]:
    pairs = (each.partition("=") for each in text.split(","))
    mount = {"type": "bind"} | {_ALIASES.get(key, key): value for key, _, value in pairs}
    if (kind := mount["type"]) not in _MOUNT_OPTIONS:
        raise Unsupported(f"RUN --mount=type={kind[:50]} is not supported")
    for option in sorted(mount.keys() - _MOUNT_OPTIONS[kind] - {"type", "target"}):
        raise Unsupported(f"RUN --mount=type={kind} does not support {option[:50]!r}")
    if not mount.get("target"):
        raise InvalidArgument("RUN --mount needs a target")
    return mount
