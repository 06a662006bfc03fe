"""Routes that say what uses the host's disk, and free the build cache."""

import asyncio
import shutil
from collections import Counter
from contextlib import suppress
from typing import Literal

from fastapi import FastAPI, Request
from pydantic import BaseModel, Field

from sandlot.server.api.lifecycle import team_of
from sandlot.server.builds.housekeeping import Housekeeping
from sandlot.server.builds.job import Tools
from sandlot.server.folder import DataFolder, bytes_in
from sandlot.server.model import MIB, Template, VolumeRecord
from sandlot.server.sandboxes.fleet import Fleet
from sandlot.server.templates.catalogue import Templates
from sandlot.server.templates.snapshots import Snapshots


class Use(BaseModel):
    kind: Literal["templates", "build cache", "sandboxes", "snapshots", "volumes"]
    count: int
    bytes: int


class TemplateUse(BaseModel):
    templateID: str
    name: str
    builds: int
    bytes: int
    uniqueBytes: int = Field(description="What it shares with no other template.")


class Disk(BaseModel):
    freeBytes: int
    totalBytes: int
    cacheBudgetBytes: int
    usage: list[Use] = Field(description="The team's own. A layer is counted once.")
    templates: list[TemplateUse]


class Freed(BaseModel):
    freedBytes: int


def _layers(template: Template) -> set[str]:
    return {layer for each in template.builds.values() for layer in each.build.layers}


def _saved(template: Template) -> int:
    return sum(each.build.saved.bytes for each in template.builds.values() if each.build.saved)


def add_routes(
    app: FastAPI,
    folder: DataFolder,
    tools: Tools,
    templates: Templates,
    snapshots: Snapshots,
    fleet: Fleet,
    housekeeping: Housekeeping,
) -> None:
    def size(layers: set[str]) -> int:
        return sum(tools.cache.sizes.get(each, 0) for each in layers)

    def volume_bytes(volume: VolumeRecord) -> int:
        with suppress(FileNotFoundError):
            return tools.machines.volumes.host_disk_bytes(volume.id)
        return 0

    @app.get("/sandlot/v1/disk")
    async def get_disk(request: Request) -> Disk:
        team_id, volumes = team_of(request), tools.machines.volumes
        own, saved = templates.listed(team_id), snapshots.search(team_id, "", "")
        users = Counter(layer for each in own for layer in _layers(each))
        cached = tools.cache.blobs_of(team_id) - tools.collector.layers_in_use()
        homes = [x.machine.name for x in fleet.sandboxes.values() if x.team_id == team_id]
        images = [*map(volume_bytes, volumes.of_team(team_id))]
        in_homes = await asyncio.to_thread(
            lambda: sum(bytes_in(folder.sandboxes / x) for x in homes)
        )
        disk = shutil.disk_usage(folder.root)
        return Disk(
            freeBytes=disk.free,
            totalBytes=disk.total,
            cacheBudgetBytes=tools.settings.build_cache_mb * MIB,
            usage=[
                Use(kind="templates", count=len(own), bytes=size({*users}) + sum(map(_saved, own))),
                Use(kind="build cache", count=len(cached), bytes=size(cached)),
                Use(kind="sandboxes", count=len(homes), bytes=in_homes),
                Use(kind="snapshots", count=len(saved), bytes=sum(each.bytes for each in saved)),
                Use(kind="volumes", count=len(images), bytes=sum(images)),
            ],
            templates=[
                TemplateUse(
                    templateID=each.id,
                    name=each.name,
                    builds=len(each.builds),
                    bytes=size(_layers(each)) + _saved(each),
                    uniqueBytes=size({x for x in _layers(each) if users[x] == 1}) + _saved(each),
                )
                for each in own
            ],
        )

    @app.delete("/sandlot/v1/build-cache")
    async def clear_cache(request: Request) -> Freed:
        freeing = housekeeping.clear_cache(team_of(request))
        return Freed(freedBytes=await fleet.work.see_through(freeing))
