"""Which of a Dockerfile's stages a build needs, what each starts from, and what files they use."""

import asyncio
import posixpath
from collections.abc import Mapping
from dataclasses import dataclass, field

from sandlot.server.builds import expansion
from sandlot.server.builds.dockerfile import syntax
from sandlot.server.builds.dockerfile.syntax import Instruction, at_line
from sandlot.server.errors import InvalidArgument, Unsupported
from sandlot.server.images.manifests import ARCHITECTURE
from sandlot.server.images.reference import Reference
from sandlot.server.sandboxes import inputs
from sandlot.server.templates import names

TEMPLATE_SCHEME = "template://"
PROXY_ARGS = frozenset(
    case(f"{kind}_proxy")
    for kind in ("http", "https", "ftp", "no", "all")
    for case in (str.lower, str.upper)
)
_PLATFORM = f"linux/{ARCHITECTURE}"
_MACHINES = {"x86_64": "amd64", "x86-64": "amd64", "aarch64": "arm64"}
_PLATFORM_ARGS = {
    f"{side}{name}": value
    for side in ("BUILD", "TARGET")
    for name, value in {
        "PLATFORM": _PLATFORM,
        "OS": "linux",
        "ARCH": ARCHITECTURE,
        "VARIANT": "",
    }.items()
}

# An earlier stage's number, an image, a template's name, or nothing for `scratch`.
Origin = int | Reference | str | None


@dataclass(slots=True)
class Section:
    """One stage's part of the file."""

    first: Instruction
    name: str | None
    instructions: list[Instruction] = field(default_factory=list)
    origin: Origin = None
    others: dict[str, Origin] = field(default_factory=dict)  # by how --from names them


@dataclass(frozen=True, slots=True)
class Plan:
    sections: Mapping[int, Section]  # those that are needed, in order; the last is the result
    given: Mapping[str, str]
    outer: Mapping[str, str]  # the arguments that come before the first FROM
    unused: tuple[str, ...]  # of those given
    escape: str

    @property
    def length(self) -> int:
        return sum(1 + len(each.instructions) for each in self.sections.values())


def outside(name: str) -> Reference | str:
    if name.startswith(TEMPLATE_SCHEME):
        return name.removeprefix(TEMPLATE_SCHEME)
    reference = Reference.parse(name)
    is_base = str(reference).startswith(f"docker.io/{names.E2B_BASE}:")
    return names.E2B_BASE if is_base else reference


async def make(text: str, given: Mapping[str, str], target: str | None) -> Plan:
    inputs.check_variables(given)
    instructions, escape = await asyncio.to_thread(syntax.parse, text)
    outer, sections = dict(_PLATFORM_ARGS), list[Section]()
    for each in instructions:
        with at_line(each.line):
            if each.name == "FROM":
                sections.append(Section(each, each.args[2].lower() if each.args[1:] else None))
            elif sections:
                sections[-1].instructions.append(each)
            elif each.name == "ARG":
                await declare(each, outer, given, {}, escape)
            else:
                raise InvalidArgument(f"{each.name} comes before any FROM")
    if not sections:
        raise InvalidArgument("the Dockerfile has no FROM")
    named = {each.name: number for number, each in enumerate(sections) if each.name}
    if target and target.lower() not in named:
        stages = ", ".join(named) or "none with a name"
        raise InvalidArgument(f"the Dockerfile has no stage {target[:100]!r}; it has {stages}")

    needed = {named[target.lower()] if target else len(sections) - 1}
    for number in reversed(range(len(sections))):
        if number in needed:
            section = sections[number]
            await _connect(number, sections, outer, escape)
            needed |= {x for x in (section.origin, *section.others.values()) if isinstance(x, int)}
    declared = {
        x.partition("=")[0] for each in instructions if each.name == "ARG" for x in each.args
    }
    unused = tuple(sorted(given.keys() - declared - PROXY_ARGS))
    return Plan({each: sections[each] for each in sorted(needed)}, given, outer, unused, escape)


async def declare(
    instruction: Instruction,
    scope: dict[str, str],
    given: Mapping[str, str],
    outer: Mapping[str, str],
    escape: str,
) -> None:
    """ARG."""
    for name, equals, default in (each.partition("=") for each in instruction.args):
        if name in given:
            scope[name] = given[name]
        elif equals:
            scope[name] = await expansion.expand(default, scope, escape)
        elif name in outer:
            scope[name] = outer[name]
        inputs.check_variables({name: scope.get(name, "")})
    inputs.check_variables(scope)


async def _connect(
    number: int, sections: list[Section], outer: Mapping[str, str], escape: str
) -> None:
    section = sections[number]
    earlier = {each.name: at for at, each in enumerate(sections[:number])}

    async def origin(word: str, is_from: bool) -> Origin:
        if not (name := await expansion.expand(word, outer, escape)):
            raise InvalidArgument(f"{word[:100]} is empty; only an ARG before any FROM can set it")
        if name.lower() in earlier:
            return earlier[name.lower()]
        if not is_from and (name.isdecimal() or name.lower() in (x.name for x in sections)):
            if name not in map(str, range(number)):
                raise Unsupported(f"--from={name[:100]} must name an earlier stage")
            return int(name)
        return None if name == "scratch" else outside(name)

    with at_line(section.first.line):
        if section.name and section.name in earlier:
            raise InvalidArgument(f"two stages are named {section.name[:100]}")
        platform = await expansion.expand(section.first.flags.get("platform", ""), outer, escape)
        machine = platform.lower().removeprefix("linux").strip("/").partition("/")[0]
        if machine and _MACHINES.get(machine, machine) != ARCHITECTURE:
            raise Unsupported(f"this host builds for {_PLATFORM}, and not {platform[:50]}")
        section.origin = await origin(section.first.args[0], is_from=True)
    for each in section.instructions:
        with at_line(each.line):
            for word in each.others:
                section.others[word] = await origin(word, is_from=False)


async def context_sources(plan: Plan) -> list[str]:
    """Patterns that cover all that it can take from its context. Variables are not yet known."""
    patterns = set()
    for each in (x for section in plan.sections.values() for x in section.instructions):
        words = [
            x.get("source", ".") for x in each.mounts if x["type"] == "bind" and "from" not in x
        ]
        if each.name in ("COPY", "ADD") and "from" not in each.flags:
            words += [x for x in each.args[:-1] if not (x.startswith("<<") or syntax.is_url(x))]
        for word in words:
            if "$" in word:
                word = word[: word.rfind("/", 0, word.index("$")) + 1].lstrip("\"'")
            with at_line(each.line):
                path = await expansion.expand(word, {}, plan.escape)
            if not syntax.is_url(path):
                patterns.add(posixpath.normpath("/" + path).lstrip("/") or ".")
    return ["."] if "." in patterns else sorted(patterns)
