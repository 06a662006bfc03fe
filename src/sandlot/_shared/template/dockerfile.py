"""A builder's steps, written as a Dockerfile."""

import json
import re

from sandlot._shared.template.recipe import Base, Dockerfile, Image, OtherTemplate, Recipe

_PLAIN = re.compile(r"""[^\s"'\\]+""")


def _opening(base: Base) -> str:
    match base:
        case Image(reference):
            return f"FROM {reference}"
        case OtherTemplate(name):
            return f"FROM template://{name}"
        case Dockerfile(text, _, args, None) if not args:
            return text.rstrip("\n")
    raise ValueError("a Dockerfile cannot name an archive, or the args or target of another")


def _shell(instruction: str, command: str) -> str:
    if "\n" in command or command.rstrip().endswith("\\"):
        command = json.dumps(["/bin/bash", "-c", command], ensure_ascii=False)
    return f"{instruction} {command}"


def _assignment(name: str, value: str) -> str:
    if "\n" in value:
        raise ValueError(f"a Dockerfile cannot hold the line break in {name}")
    escaped = re.sub(r'"|\\(?!\$)', r"\\\g<0>", value)
    return f"{name}={value}" if _PLAIN.fullmatch(value) else f'{name}="{escaped}"'


def _copy(source: str, target: str, owner: str, mode: str) -> str:
    flags = [f"--{flag}={value}" for flag, value in (("chown", owner), ("chmod", mode)) if value]
    paths = [source, target]
    if not all(map(_PLAIN.fullmatch, paths)):
        paths = [json.dumps(paths, ensure_ascii=False)]
    return " ".join(["COPY", *flags, *paths])


def write(recipe: Recipe) -> str:
    lines, user = [_opening(recipe.base)], "root"
    for step in recipe.steps:
        match step.type, step.args:
            case "RUN", (command, other) if other != user:
                lines += [f"USER {other}", _shell("RUN", command), f"USER {user}"]
            case "RUN", (command, *_):
                lines.append(_shell("RUN", command))
            case "COPY", args:
                lines.append(_copy(*args))
            case "ENV", args:
                lines.append(" ".join(["ENV", *map(_assignment, args[::2], args[1::2])]))
            case instruction, args:
                lines.append(f"{instruction} {args[0]}")
                user = args[0] if instruction == "USER" else user
    if recipe.start:
        lines.append(_shell("ENTRYPOINT", recipe.start))
    return "\n".join([*lines, ""])
