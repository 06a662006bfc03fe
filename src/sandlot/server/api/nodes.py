"""Routes for the nodes of a cluster."""

from fastapi import FastAPI, Request
from pydantic import BaseModel, Field

from sandlot.server.api.lifecycle import caller_of
from sandlot.server.cluster.member import Member
from sandlot.server.errors import NotFound


class Node(BaseModel):
    name: str
    version: str
    ready: bool = Field(description="Kubernetes sends it requests, and it reaches the database.")
    draining: bool
    silentSeconds: float = Field(description="Since it last reported. The rest is as of then.")
    sandboxes: int = Field(description="Running or paused on it.")
    running: int


def add_routes(app: FastAPI, member: Member | None) -> None:
    @app.get("/sandlot/v1/nodes")
    async def list_nodes(request: Request) -> list[Node]:
        """In name order. A server that is not in a cluster has none."""
        caller_of(request).require_admin("list the nodes")
        if member is None:
            return []
        await member.nodes.beat()
        nodes, ready = member.nodes, member.nodes.ready()
        return [
            Node(
                name=name,
                version=report.version,
                ready=name in ready,
                draining=report.draining,
                silentSeconds=round(nodes.silent_for.get(name, 0), 1),
                sandboxes=report.sandboxes,
                running=report.running,
            )
            for name, report in sorted(nodes.reports.items())
        ]

    @app.post("/sandlot/v1/nodes/{node}/evacuate", status_code=202)
    async def evacuate_node(request: Request, node: str) -> None:
        """It pauses all that it has into the blob store, and empties its data folder as it stops.

        It takes no more work until its pod restarts.
        """
        caller_of(request).require_admin("evacuate a node")
        if member is None or node != member.nodes.own:
            raise NotFound(f"there is no node {node[:100]!r}")
        member.custody.evacuating = True
        await member.nodes.beat()
