"""A team that owns one of everything, on a server that can reach nothing."""

import os
import subprocess
from contextlib import contextmanager
from dataclasses import asdict, dataclass

from sandlot.server.runtime import linux
from tests import harness
from tests.integration import raw
from tests.network.world import inside
from tests.operation.support import V1, Team, ok
from tests.templates import building

HOOK = "http://127.0.0.1:9/in"  # nothing listens there
INTERPRETER = {"E2b-Sandbox-Port": "49999"}
RANDOM_STEP = "cat /proc/sys/kernel/random/uuid > /made"


@contextmanager
def cut_off_server(folder, **settings):
    """This thread is in its net namespace, which has loopback alone, until the block ends."""
    with open("/proc/thread-self/ns/net") as own, inside(own.fileno()):  # noqa: PTH123
        linux.unshare(linux.CLONE_NEWNET)
        subprocess.run(["/sbin/ip", "link", "set", "lo", "up"], check=True)
        settings |= {"pool_size": 0, "hibernate_after": 3600, "caller_allow": "127.0.0.1:9"}
        with harness.running_server(folder / f"data-{os.urandom(4).hex()}", **settings) as server:
            yield server


def new_team(server, **options):
    name = f"t{os.urandom(6).hex()}"
    ok(server.api.post(f"{V1}/teams", json={"name": name, **options}))
    key = ok(server.api.post(f"{V1}/keys", json={"team": name}))
    return Team(server, name, key["key"], key["keyID"])


@dataclass(frozen=True)
class Estate:
    """No other team is to learn any of these."""

    team: str
    key_id: str
    mark: str  # in its metadata, files, commands and logs
    sandbox: str
    paused: str
    ended: str
    access_token: str
    traffic_token: str
    watcher: str
    context: str
    template: str
    template_name: str
    build: str
    waiting_build: str
    upload: str
    snapshot: str
    snapshot_name: str
    volume: str
    volume_name: str
    volume_token: str
    secret: str
    secret_name: str
    webhook: str

    def ghost(self):
        """Names of the same shapes, of things that do not exist."""
        return Estate(**{name: _altered(value) for name, value in asdict(self).items()})


def _altered(text):
    return text[:-4] + ("0000" if text[-4:] != "0000" else "1111")


def copy_step(upload):
    return building.step("COPY", "file", "/copied", filesHash=upload)


def settle(team):
    """Every team uses the same idempotency keys, and the same first step in its build."""
    mark, template, snapshot, volume, secret = (f"x{os.urandom(6).hex()}" for _ in range(5))

    def post(path, key="same", **body):
        return ok(team.api.post(path, json=body, headers={"Idempotency-Key": key}))

    def create(key, **body):
        body |= {"metadata": {"mark": mark}, "transcript": True, "memoryMB": 256}
        body |= {"network": {"allowPublicTraffic": False}}
        return post("/v2/sandboxes", key, templateID=template, timeout=3600, **body)

    upload = building.upload(team, building.tar(building.member("file", mark.encode())))
    ids = post("/v3/templates", name=template, tags=["default", "spare"])
    build = building.Build(team, template, ids["templateID"], ids["buildID"])
    steps = [building.step("RUN", RANDOM_STEP, "root"), copy_step(upload)]
    post(f"/v2{build.path}", fromTemplate="base", steps=steps)
    build.succeed()

    made = post("/volumes", name=volume, sizeMB=16)
    ok(team.api.put(f"/volumecontent/{volume}/file?path=/file", content=mark))
    running = create("same")
    paused = create("paused", autoResume={"enabled": True})["sandboxID"]
    ended, sandbox = create("ended")["sandboxID"], running["sandboxID"]
    post(f"/sandboxes/{paused}/pause")
    ok(team.api.delete(f"/sandboxes/{ended}"))
    post(f"/sandboxes/{sandbox}/snapshots", name=snapshot, memory=False)
    unnamed = post(f"/sandboxes/{sandbox}/snapshots", "unnamed", memory=False)

    envd = team.envd(sandbox)
    ok(envd.put("/tmp/file", mark))
    serve = f"python3 -m http.server 8000 --directory /tmp & cat; wait # {mark}"
    terminal = {"size": {"cols": 80, "rows": 24}}
    for command in (raw.shell(serve, tag="piped"), raw.shell("cat", tag="pty", pty=terminal)):
        with envd.stream("Start", command) as events:
            next(events)
    context = envd.http.post("/contexts", json={"language": "bash"}, headers=INTERPRETER)
    return Estate(
        team=team.name,
        key_id=team.key_id,
        mark=mark,
        sandbox=sandbox,
        paused=paused,
        ended=ended,
        access_token=running["envdAccessToken"],
        traffic_token=running["trafficAccessToken"],
        watcher=ok(envd.call("CreateWatcher", path="/tmp"))["watcherId"],
        context=ok(context)["id"],
        template=build.template_id,
        template_name=template,
        build=build.id,
        waiting_build=building.request(team, template).id,
        upload=upload,
        snapshot=unnamed["snapshotID"].partition(":")[0],
        snapshot_name=snapshot,
        volume=made["volumeID"],
        volume_name=volume,
        volume_token=made["token"],
        secret=post("/secrets", name=secret, value=mark)["secretID"],
        secret_name=secret,
        webhook=post(f"{V1}/webhooks", url=f"{HOOK}/{mark}", types=["history"])["webhookID"],
    )


def kill_all(team):
    for each in ok(team.api.get("/v2/sandboxes")):
        team.api.delete(f"/sandboxes/{each['sandboxID']}")
