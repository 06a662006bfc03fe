"""The file that a template is exported to."""

import json
import os
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from sandlot._shared.template.arguments import invalid
from sandlot._shared.text import MAX_BYTES

_NAME = "org.opencontainers.image.ref.name"
_DAMAGE = (tarfile.TarError, zlib.error, EOFError, ValueError, RecursionError)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """The file appears whole or not at all."""
    target = path.resolve()
    if (target.exists() and not target.is_file()) or not target.parent.is_dir():
        raise invalid(f"{path} cannot be written as a file", "Name a file in a folder that exists.")
    draft = target.with_name(f".sandlot-{os.urandom(6).hex()}")
    try:
        with draft.open("xb") as file:
            yield file
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        draft.unlink(missing_ok=True)


def name_in(path: Path) -> str:
    try:
        with tarfile.open(path) as archive:
            member = next(each for each in archive if each.name.removeprefix("./") == "index.json")
            index = archive.extractfile(member)
            manifests = json.loads(index.read(MAX_BYTES) if index else b"")["manifests"]
            return str(manifests[0]["annotations"][_NAME])
    except (*_DAMAGE, StopIteration, LookupError, TypeError):
        raise invalid(
            f"{path} is not an exported template, or is cut short",
            "For an image from `docker save`, use `sandlot template build --archive`.",
        ) from None
