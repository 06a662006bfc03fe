"""Routes that create, find and delete volumes."""

from datetime import datetime
from typing import Any

from fastapi import FastAPI, Request
from pydantic import BaseModel

from sandlot.server.api import models, requests
from sandlot.server.api.lifecycle import IdempotencyKey, team_of
from sandlot.server.model import MIB, VolumeRecord
from sandlot.server.sandboxes.quotas import Quotas
from sandlot.server.teams.tokens import Tokens
from sandlot.server.tenancy import Share
from sandlot.server.volumes import Volumes


class NewVolume(requests.Request):
    name: str
    sizeMB: int | None = None


class Volume(BaseModel):
    volumeID: str
    name: str
    sizeMB: int
    createdAt: datetime


class VolumeAndToken(Volume):
    token: str


class VolumeDetail(VolumeAndToken):
    usedMB: int
    sandboxIDs: list[str]


def _described(record: VolumeRecord) -> dict[str, Any]:
    return {
        "volumeID": record.id,
        "name": record.name,
        "sizeMB": record.size_mb,
        "createdAt": models.to_datetime(record.created_at),
    }


def add_routes(app: FastAPI, volumes: Volumes, tokens: Tokens, quotas: Quotas) -> None:
    def opened(record: VolumeRecord) -> dict[str, Any]:
        return _described(record) | {"token": tokens.derive("volume", record.id)}

    @app.post("/volumes", status_code=201, response_model=VolumeAndToken)
    async def create_volume(
        request: Request, body: NewVolume, idempotency_key: IdempotencyKey = None
    ) -> dict[str, Any]:
        team_id = team_of(request)
        record = await volumes.create(
            *(team_id, body.name, body.sizeMB, idempotency_key),
            claim=lambda size_mb: quotas.claim(team_id, Share(disk_mb=size_mb)),
        )
        return opened(record)

    @app.get("/volumes", response_model=list[Volume])
    async def list_volumes(request: Request) -> list[dict[str, Any]]:
        """In name order."""
        return [*map(_described, volumes.of_team(team_of(request)))]

    @app.get("/volumes/{volume}", response_model=VolumeDetail)
    async def get_volume(request: Request, volume: str) -> dict[str, Any]:
        record = volumes.get(team_of(request), volume)
        used = await volumes.content(record).used_bytes()
        return opened(record) | {
            "usedMB": round(used / MIB),
            "sandboxIDs": await volumes.holders(record),
        }

    @app.delete("/volumes/{volume}", status_code=204)
    async def delete_volume(request: Request, volume: str) -> None:
        await volumes.delete(team_of(request), volume)
