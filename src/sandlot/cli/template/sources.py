"""What `sandlot template build` has been pointed at."""

import re
from collections.abc import Mapping
from pathlib import Path

from sandlot import Template, TemplateBuilder
from sandlot.cli.errors import Failure, UsageFailure

MANIFESTS = ("sandlot.yaml", "sandlot.yml")
DOCKERFILES = ("Dockerfile", "dockerfile", "Containerfile", "e2b.Dockerfile")
_BUILT_IN = ("base", "python", "node")
_ARCHIVES = (".tar", ".tgz", ".gz", ".zst")


def first_in(folder: Path, names: tuple[str, ...]) -> Path | None:
    return next((folder / name for name in names if (folder / name).is_file()), None)


def name_for(folder: Path) -> str:
    name = re.sub(r"[^a-z0-9_]+", "-", folder.resolve().name.lower()).strip("-")
    if name in ("", *_BUILT_IN):
        why = f"{name} is the server's own template" if name else "it has no ASCII letters"
        raise UsageFailure(f"the folder's name cannot be the template's: {why}", "Pass --name.")
    return name


def locate(path: Path | None, file: Path | None) -> tuple[Path, Path]:
    """The file to build, and the context."""
    if path and not path.exists():
        raise Failure(f"{path} does not exist", "For an image in a registry, pass --image.")
    if path and not path.is_dir():
        if file:
            raise Failure(f"with --file, {path} must be the context's folder")
        if path.suffix in _ARCHIVES:
            raise Failure(f"{path} is an archive", "Pass it with --archive.")
        return path, path.parent
    folder = path or Path()
    if found := file or first_in(folder, MANIFESTS + DOCKERFILES):
        return found, folder
    raise Failure(
        f"{folder.resolve()} has no sandlot.yaml or Dockerfile",
        "Write one with `sandlot template init`, or pass --image or --archive.",
    )


def from_file(
    file: Path,
    context: Path,
    args: Mapping[str, str],
    target: str | None,
    login: Mapping[str, str],
) -> TemplateBuilder:
    start = Template(context)
    read = start.from_yaml if file.suffix.lower() in (".yaml", ".yml") else start.from_dockerfile
    return read(file, args, target, **login)
