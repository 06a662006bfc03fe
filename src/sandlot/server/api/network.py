"""Routes for a sandbox's egress policy and its log."""

from fastapi import FastAPI, Request

from sandlot.server.api import models
from sandlot.server.api.lifecycle import team_of
from sandlot.server.api.network_models import EgressEntry, NetworkUpdate
from sandlot.server.sandboxes.controls import Controls
from sandlot.server.sandboxes.fleet import Fleet


def add_routes(app: FastAPI, fleet: Fleet, controls: Controls) -> None:
    @app.put("/sandboxes/{sandbox_id}/network", status_code=204)
    async def update_network(request: Request, sandbox_id: str, body: NetworkUpdate) -> None:
        """Connections that the new policy forbids have been cut when this returns."""
        sandbox = await fleet.get(team_of(request), sandbox_id)
        await controls.set_egress(sandbox, body.egress(), body.allow_internet_access)

    @app.get("/sandlot/v1/sandboxes/{sandbox_id}/egress")
    async def egress_log(request: Request, sandbox_id: str) -> list[EgressEntry]:
        """Oldest first."""
        sandbox = await fleet.get(team_of(request), sandbox_id)
        return [
            EgressEntry(
                timestamp=models.to_datetime(each.time),
                protocol=each.protocol,
                name=each.name,
                address=each.address,
                port=each.port,
                verdict=each.verdict,
                reason=each.reason,
                bytesSent=each.sent,
                bytesReceived=each.received,
                open=each.open,
            )
            for each in sandbox.egress_log.entries
        ]
