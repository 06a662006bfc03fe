"""What a worker does for builds, beyond making layers. Files are descriptors."""

import os
from dataclasses import asdict
from functools import partial
from typing import Any

from sandlot.server.builds.dockerfile import words
from sandlot.server.images import archives
from sandlot.server.layers import confinement, streams, tars


def decompress_an_archive(archive: int, target: int, max_bytes: int) -> bool:
    """False if it is not compressed."""
    size = os.fstat(archive).st_size
    raw = streams.part_of(archive, 0, size)
    if (plain := streams.decompressed(raw, size, max_bytes)) is raw:
        return False
    with open(target, "wb") as file:
        while chunk := plain.read(1 << 20):
            file.write(chunk)
    return True


def survey_an_archive(archive: int, wanted: str | None) -> dict[str, Any]:
    with open(archive, "rb") as file:
        return asdict(archives.survey(file, wanted))


def export_a_template(name: str, config: dict[str, Any], layers: list[int], target: int) -> None:
    with open(target, "wb") as file:
        archives.write(file, name, config, [partial(tars.pack, layer) for layer in layers])


if __name__ == "__main__":
    confinement.serve(decompress_an_archive, survey_an_archive, export_a_template, words.expand)
