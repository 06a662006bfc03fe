"""Puts a finished build where every node of a cluster can have it."""

from dataclasses import replace

from sandlot.server.model import Build
from sandlot.server.sandboxes.machines import Parts


async def share(parts: Parts, build: Build) -> Build:
    if not parts.shelf:
        return build
    layers = [*map(parts.layers.path, build.layers)]
    await parts.shelf.put_all(layers)
    if saved := build.saved:
        await parts.share(saved)
        saved = replace(saved, archive=await parts.shelf.put_folder(parts.services / build.id))
    return replace(build, saved=saved, sizes=tuple(each.stat().st_size for each in layers))
