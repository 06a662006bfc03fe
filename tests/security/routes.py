"""A well-formed request for every route, naming one team's things.

In each list, the owner can make the requests in the order given.
"""

from dataclasses import dataclass, field

from tests.integration import raw
from tests.operation.support import V1
from tests.security.estate import HOOK

TICKETS, SESSIONS = f"{V1}/dashboard/tickets", f"{V1}/dashboard/sessions"


@dataclass
class Call:
    route: str  # as the OpenAPI document has it
    path: str
    stranger: int  # the status that another team's key gets
    admin: bool = False  # only an administrator's key succeeds
    schemas: tuple[str, ...] = ()  # those of spec/content.openapi.yaml that it uses
    options: dict = field(default_factory=dict)  # for httpx

    @property
    def method(self):
        return self.route.partition(" ")[0]


def _caller(calls, **names):
    def call(route, stranger=404, *, admin=False, schemas=(), where=None, **options):
        path = route.partition(" ")[2].format(**names | (where or {}))
        calls.append(Call(route, path, stranger, admin, schemas, options))

    return call


def control(it, mine):
    """`mine` is the caller's own estate, for the requests that name one thing of each team's."""
    call = _caller(
        calls := [],
        sandbox_id=it.sandbox,
        template=it.template,
        reference=it.template,
        name=it.template,
        build_id=it.build,
        files_hash=it.upload,
        team=it.team,
        secret=it.secret,
        volume=it.volume,
        webhook_id=it.webhook,
        key_id=it.key_id,
    )
    marked, sandbox = {"metadata": f"mark={it.mark}"}, "/sandboxes/{sandbox_id}"
    templates = it.template, it.template_name, f"{it.team}/{it.template_name}"
    snapshots = it.snapshot, it.snapshot_name, f"{it.team}/{it.snapshot_name}"

    for path in ("/templates", "/v2/templates", "/secrets", "/volumes", "/snapshots"):
        call(f"GET {path}", 200)
    for name in ("openapi.json", "disk", "identity", "teams", "keys", "webhooks", "events"):
        call(f"GET {V1}/{name}", 200)
    for path in ("/sandboxes", "/v2/sandboxes", f"{V1}/history", f"{V1}/history/totals"):
        for query in ({}, marked, {"template": it.template}, {"by": "mark"}):
            call(f"GET {path}", 200, params=query)
    call("GET /sandboxes/metrics", 200, params={"sandbox_ids": f"{it.sandbox},{mine.sandbox}"})
    call("GET /snapshots", 200, params={"sandboxID": it.sandbox})
    call("GET /snapshots", 200, params={"name": snapshots[2]})
    for path in (f"{V1}/events", f"{V1}/events/next"):
        call(f"GET {path}", 200, params={"after": 0})
        call(f"GET {path}", 200, params={"after": 0, "subjectID": it.sandbox})
    for path in (f"{V1}/events", f"{V1}/events/next", f"{V1}/keys"):
        call(f"GET {path}", 403, admin=True, params={"allTeams": "true"})
    call("GET /metrics", 403, admin=True)
    call(f"GET {V1}/nodes", 403, admin=True)
    call(f"POST {V1}/nodes/{{node}}/evacuate", 403, admin=True, where={"node": "local"})
    call(f"GET {V1}/teams/{{team}}")
    call(f"GET {V1}/history/{{sandbox_id}}", where={"sandbox_id": it.ended})
    for path in ("", "/metrics", "/logs"):
        call(f"GET {sandbox}{path}")
    call(f"GET /v2{sandbox}/logs")
    for path in ("changes", "egress", "transcript"):
        call(f"GET {V1}{sandbox}/{path}")
    call(f"GET {V1}{sandbox}/links", params={"port": 8000})
    call(f"POST {TICKETS}", 201)
    call(f"POST {SESSIONS}", 201)
    call(f"DELETE {SESSIONS}/current", 204)

    for each in templates:
        where = dict.fromkeys(("template", "reference", "name"), each)
        for path in ("aliases/{name}", "{reference}/tags", "{reference}/builds"):
            call(f"GET /templates/{path}", where=where)
        call("GET /v2/templates/{reference}", where=where)
        call("GET /templates/{template}/files/{files_hash}", where=where)
        call("GET /templates/{template}/builds/{build_id}/status", where=where)
        call(f"POST {V1}/templates/{{template}}/prepare", where=where)
        call("POST /templates/tags", json={"target": f"{each}:default", "tags": ["more"]})
        call("DELETE /templates/tags", json={"name": each, "tags": ["more"]})
        for version, public in (("", True), ("/v2", False)):
            call(f"PATCH {version}/templates/{{reference}}", where=where, json={"public": public})
    call(f"GET {V1}/templates/{{template}}/export")
    call("GET /templates/{template}/builds/{build_id}/status", where={"template": mine.template})
    call("POST /templates/tags", json={"target": f"{mine.template}:{it.build}", "tags": ["more"]})
    call("POST /v3/templates", 400, json={"name": templates[2]})
    call(f"POST {V1}/dockerfiles/sources", 200, json={"text": "FROM base", "filesHash": it.upload})
    for template in (it.template, mine.template):
        where = {"template": template, "build_id": it.waiting_build}
        body = {"fromTemplate": "base", "startCmd": "sleep 999", "readyCmd": "false"}
        call("POST /v2/templates/{template}/builds/{build_id}", where=where, json=body)
        call(f"POST {V1}/templates/{{template}}/builds/{{build_id}}/cancel", where=where)

    call("POST /sandboxes", json={"templateID": it.template})
    for each in (*templates, f"{it.template}:{it.build}", *snapshots):
        call("POST /v2/sandboxes", json={"templateID": each})
    call(f"POST {sandbox}/timeout", json={"timeout": 999})
    call(f"POST {sandbox}/refreshes", json={"duration": 999})
    call(f"POST {V1}{sandbox}/resize", json={"memoryMB": 300})
    call(f"PUT {sandbox}/network", json={"allow_internet_access": False})
    call(f"PUT {sandbox}/paused-retention", json={"pausedRetentionSeconds": 999})
    same = {"Idempotency-Key": "same"}
    call(f"POST {sandbox}/fork", json={"memory": False}, headers=same)
    call(f"POST {sandbox}/snapshots", json={"memory": False}, headers=same)
    call(f"POST {V1}{sandbox}/rollback", json={"snapshotID": mine.snapshot})
    for each in snapshots:
        where = {"sandbox_id": mine.sandbox}
        call(f"POST {V1}{sandbox}/rollback", where=where, json={"snapshotID": each})
    for path in (f"{sandbox}/resume", f"{sandbox}/connect", f"/v2{sandbox}/connect"):
        call(f"POST {sandbox}/pause", json={})
        call(f"POST {path}", json={})
    call(f"DELETE {sandbox}")

    for each in (it.secret, it.secret_name):
        call("GET /secrets/{secret}", where={"secret": each})
        call("POST /secrets/{secret}", where={"secret": each}, json={"value": "new"})
    call("DELETE /secrets/{secret}")
    call("POST /secrets", 201, json={"name": it.secret_name, "value": "new"})
    for each in (it.volume, it.volume_name):
        call("GET /volumes/{volume}", where={"volume": each})
    call("DELETE /volumes/{volume}")
    call("POST /volumes", 201, json={"name": it.volume_name, "sizeMB": 16})
    call(f"DELETE {V1}/webhooks/{{webhook_id}}")
    call(f"POST {V1}/webhooks", 201, json={"url": HOOK, "types": ["history"]})
    call(f"POST {V1}/webhooks", 403, admin=True, json={"url": HOOK, "allTeams": True})
    call(f"PUT {V1}/uploads/{{files_hash}}", 204, content=bytes(1024))
    call(f"DELETE {V1}/build-cache", 200)
    for each in (it.snapshot, snapshots[2], it.template):
        call("DELETE /templates/{reference}", where={"reference": each})

    call(f"POST {V1}/keys", 403, admin=True, json={"team": it.team})
    call(f"DELETE {V1}/keys/{{key_id}}", 403, admin=True)
    call(f"PATCH {V1}/teams/{{team}}", 403, admin=True, json={"transcripts": True})
    call(f"POST {V1}/teams", 403, admin=True, json={"name": "spare"})
    call(f"DELETE {V1}/teams/{{team}}", 403, admin=True, where={"team": "spare"})
    call(f"DELETE {V1}/history", 403, admin=True, params={"endedBefore": "2999-01-01T00:00:00Z"})
    return calls


def of_volume(volume):
    call = _caller(calls := [], volume=volume)
    for method, resource, path, options in (
        ("GET", "file", "/file", {}),
        ("GET", "dir", "/", {}),
        ("GET", "path", "/file", {}),
        ("PUT", "file", "/new", {"content": "new"}),
        ("POST", "dir", "/folder", {}),
        ("PATCH", "path", "/file", {"json": {"mode": 0o600}}),
        ("DELETE", "path", "/file", {}),
    ):
        route = f"{method} /volumecontent/{{volume}}/{resource}"
        call(route, schemas=("VolumeEntry",), params={"path": path}, **options)
    return calls


def of_sandbox(it):
    """By port."""
    call = _caller(envd := [], port=8000)
    piped, pty = ({"process": {"tag": tag}} for tag in ("piped", "pty"))
    file, watcher = {"path": "/tmp/file"}, {"watcherId": it.watcher}
    for method in ("GET", "HEAD"):
        call(f"{method} /files", params=file)
    call("POST /files", schemas=("Written",), params=file, content="new", headers=raw.OCTETS)
    call("GET /envs")
    call("GET /metrics")
    upgrade = {"Connection": "Upgrade", "Upgrade": "sandlot-tcp"}
    call(f"GET {V1}/forward/{{port}}", headers=upgrade)
    for method, message in {
        "Start": raw.shell("echo new > /tmp/file"),
        "Connect": piped,
        "StreamInput": {"start": piped},
        "WatchDir": {"path": "/tmp"},
    }.items():
        call(f"POST {raw.route(method)}", content=raw.frame(message), headers=raw.STREAM)
    for method, message in {
        "List": {},
        "Confirm": piped,
        "Update": pty | {"pty": {"size": {"cols": 9, "rows": 9}}},
        "SendInput": piped | {"input": {"stdin": "eA=="}},
        "CloseStdin": piped,
        "SendSignal": pty | {"signal": "SIGNAL_SIGKILL"},
        "Stat": file,
        "ListDir": {"path": "/tmp"},
        "MakeDir": {"path": "/tmp/folder"},
        "Move": {"source": "/tmp/file", "destination": "/tmp/moved"},
        "Remove": {"path": "/tmp/moved"},
        "CreateWatcher": {"path": "/tmp"},
        "GetWatcherEvents": watcher,
        "RemoveWatcher": watcher,
    }.items():
        call(f"POST {raw.route(method)}", json=message)

    call = _caller(interpreter := [], context=it.context)
    cell = {"code": "echo new > /tmp/file", "context_id": it.context}
    call("POST /execute", schemas=("Cell", "CellLine"), json=cell)
    call("GET /contexts", schemas=("Context",))
    call("POST /contexts", schemas=("NewContext",), json={"language": "bash"})
    call("POST /contexts/{context}/restart")
    call("DELETE /contexts/{context}")

    _caller(private := [])("GET /file", 403)
    return {8000: private, 49983: envd, 49999: interpreter}
