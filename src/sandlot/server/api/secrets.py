"""Routes for secrets. None returns a value."""

from datetime import datetime
from typing import Annotated

from fastapi import FastAPI, Query, Request, Response
from pydantic import BaseModel

from sandlot.server.api import models, requests
from sandlot.server.api.lifecycle import IdempotencyKey, team_of
from sandlot.server.api.paging import MAX_PAGE
from sandlot.server.model import SecretRecord
from sandlot.server.secrets import Secrets


class SecretUpdate(requests.Request):
    value: str
    metadata: dict[str, str] | None = None


class NewSecret(SecretUpdate):
    name: str
    randomizedPlaceholder: bool | None = None


class Secret(BaseModel):
    secretID: str
    name: str
    currentVersion: int
    metadata: dict[str, str]
    createdAt: datetime
    updatedAt: datetime
    randomizedPlaceholder: bool
    placeholder: str | None = None


def add_routes(app: FastAPI, secrets: Secrets) -> None:
    def described(record: SecretRecord, with_placeholder: bool = True) -> Secret:
        return Secret(
            secretID=record.id,
            name=record.name,
            currentVersion=record.version,
            metadata=dict(record.metadata),
            createdAt=models.to_datetime(record.created_at),
            updatedAt=models.to_datetime(record.updated_at),
            randomizedPlaceholder=record.randomized,
            placeholder=secrets.placeholder(record) if with_placeholder else None,
        )

    @app.post("/secrets", status_code=201)
    async def create_secret(
        request: Request, body: NewSecret, idempotency_key: IdempotencyKey = None
    ) -> Secret:
        fields = body.name, body.value, body.metadata or {}, bool(body.randomizedPlaceholder)
        return described(await secrets.create(team_of(request), *fields, idempotency_key))

    @app.post("/secrets/{secret}", response_model_exclude_none=True)
    async def update_secret(
        request: Request, secret: str, body: SecretUpdate, idempotency_key: IdempotencyKey = None
    ) -> Secret:
        updated = await secrets.update(
            team_of(request), secret, body.value, body.metadata, idempotency_key
        )
        return described(updated, with_placeholder=False)

    @app.get("/secrets/{secret}", response_model_exclude_none=True)
    async def get_secret(
        request: Request,
        secret: str,
        wanted: Annotated[bool, Query(alias="includePlaceholder")] = True,
    ) -> Secret:
        return described(await secrets.get(team_of(request), secret), wanted)

    @app.get("/secrets")
    async def list_secrets(
        request: Request,
        response: Response,
        limit: Annotated[int, Query(ge=1, le=MAX_PAGE)] = MAX_PAGE,
        after: Annotated[str, Query(alias="nextToken", pattern=r"^[a-z0-9_-]{0,128}$")] = "",
    ) -> list[Secret]:
        """In name order."""
        records = await secrets.page(team_of(request), after, limit + 1)
        if len(records) > limit:
            response.headers["X-Next-Token"] = records[limit - 1].name
        return [*map(described, records[:limit])]

    @app.delete("/secrets/{secret}", status_code=204)
    async def delete_secret(request: Request, secret: str) -> None:
        await secrets.delete(team_of(request), secret)
