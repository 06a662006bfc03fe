"""A team's view of a server."""

import copy
from contextlib import contextmanager

import e2b

from tests.integration import raw

V1 = "/sandlot/v1"


def ok(reply):
    assert reply.is_success, f"{reply.status_code} {reply.text}"
    return reply.json() if reply.content else None


def refused(reply, status, words):
    assert (reply.status_code, words in reply.json()["message"]) == (status, True), reply.text


class Team:
    def __init__(self, server, name, key, key_id):
        self.server, self.name, self.key, self.key_id = server, name, key, key_id
        self.api = server.client({"X-API-Key": key})

    @property
    def options(self):
        return self.server.options | {"api_key": self.key}

    def try_create(self, **body):
        return self.api.post("/v2/sandboxes", json={"templateID": "base", **body})

    def create(self, **body):
        """Returns the official SDK's handle."""
        created = ok(self.try_create(**body))
        return e2b.Sandbox.connect(created["sandboxID"], timeout=1, **self.options)

    def envd(self, sandbox_id):
        server = copy.copy(self.server)
        server.api = self.api
        return raw.Envd(server, sandbox_id)

    def limit(self, **limits):
        return ok(self.server.api.patch(f"{V1}/teams/{self.name}", json={"limits": limits}))

    def usage(self):
        return ok(self.api.get(f"{V1}/identity"))["team"]["usage"]

    def events(self, **query):
        """Oldest first."""
        return ok(self.api.get(f"{V1}/events/next", params={"after": 0, **query}))["events"]


def local(server):
    return Team(server, "default", server.key, "local")


def empty(server, name):
    with server.client({"X-API-Key": server.key, "Sandlot-Team": name}) as api:
        for listing, path, field in (
            ("/v2/sandboxes", "/sandboxes", "sandboxID"),
            ("/snapshots", "/templates", "snapshotID"),
            ("/volumes", "/volumes", "volumeID"),
            ("/secrets", "/secrets", "secretID"),
            (f"{V1}/webhooks", f"{V1}/webhooks", "webhookID"),
        ):
            for each in ok(api.get(listing)):
                ok(api.delete(f"{path}/{each[field]}"))
        for each in ok(api.get("/templates")):
            if each["names"][0].startswith(f"{name}/"):
                ok(api.delete(f"/templates/{each['templateID']}"))


@contextmanager
def team_on(server, name, transcripts=False, **limits):
    body = {"name": name, "limits": limits, "transcripts": transcripts}
    ok(server.api.post(f"{V1}/teams", json=body))
    key = ok(server.api.post(f"{V1}/keys", json={"team": name}))
    team = Team(server, name, key["key"], key["keyID"])
    with team.api:
        try:
            yield team
        finally:
            if server.api.get(f"{V1}/teams/{name}").is_success:
                empty(server, name)
                ok(server.api.delete(f"{V1}/teams/{name}"))
