"""Processes whose state lives only in memory, and ways to look at a paused sandbox."""

import json
import os
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

from tests.harness import eventually

# Each request returns its pid, a digest of its data, and the number of requests so far.
_HOLDER = """
import hashlib, http.server, itertools, json, os
data, count = os.urandom(%d << 20), itertools.count(1)
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        answer = [os.getpid(), hashlib.md5(data).hexdigest(), next(count)]
        self.wfile.write(json.dumps(answer).encode())
server = http.server.ThreadingHTTPServer(("127.0.0.1", 8000), Handler)
print("ready", flush=True)
server.serve_forever()
"""


def start(sandbox, command, **options):
    """Returns its pid, once it has printed something."""
    handle = sandbox.commands.run(command, background=True, timeout=0, **options)
    next(iter(handle))
    handle.disconnect()
    return handle.pid


def run(sandbox, command):
    return sandbox.commands.run(command).stdout.strip()


def hold(sandbox, megabytes=4):
    """Starts the holder, and returns its pid and digest."""
    start(sandbox, _HOLDER % megabytes, shell=["python", "-c"])
    return ask(sandbox)[:2]


def ask(sandbox):
    return json.loads(run(sandbox, "curl -sS localhost:8000"))


def processes(sandbox):
    return set(run(sandbox, "ps -eo comm=").split()) - {"ps", "bash", "sandlot-agent"}


def info(server, sandbox):
    return server.api.get(f"/sandboxes/{sandbox.sandbox_id}").raise_for_status().json()


def rest(server, sandbox):
    found = info(server, sandbox)
    return found["pauseState"] or found["state"]


def post(server, sandbox, verb, **body):
    prefix = "/sandlot/v1" if verb == "rollback" else ""
    return server.api.post(f"{prefix}/sandboxes/{sandbox.sandbox_id}/{verb}", json=body)


def hibernate(server, sandbox):
    response = post(server, sandbox, "pause", hibernate=True)
    assert response.status_code == 204, response.text


def visit(server, sandbox, **headers):
    """The holder, through the port proxy."""
    route = {"E2b-Sandbox-Id": sandbox.sandbox_id, "E2b-Sandbox-Port": "8000"}
    with server.client(route | headers) as client:
        return client.get("/")


def folder(server, sandbox):
    (found,) = server.data_dir.glob(f"sandboxes/{sandbox.sandbox_id}-*")
    return found


def has_images(server, sandbox):
    walk = os.walk(folder(server, sandbox))  # which passes over a folder that is being removed
    return any(name.endswith(".img") for _, _, names in walk for name in names)


def held_on_host(server, sandbox):
    """Its processes, cgroups and loop devices."""
    traces = server.traces()
    return [x for x in traces if sandbox.sandbox_id in x and not x.startswith("file")]


def files_with(server, marker):
    search = ["grep", "-rlaF", "--exclude-dir=layers", marker, server.data_dir]
    return subprocess.run(search, capture_output=True, text=True).stdout.split()


def reboot(server):
    """As in a reboot, the server, every process and every cgroup go, and the boot id changes."""
    server.crash()
    for file in server.data_dir.glob("sandboxes/*/machine.json"):
        record = json.loads(file.read_text())
        groups = {Path(each) for each in record["cgroup"].values() if Path(each).exists()}
        for group in groups:
            for pid in (group / "cgroup.procs").read_text().split():
                with suppress(ProcessLookupError):
                    os.kill(int(pid), signal.SIGKILL)
        for group in groups:
            if (group / "freezer.state").exists():
                (group / "freezer.state").write_text("THAWED")
        for group in groups:
            eventually(lambda: not (group / "cgroup.procs").read_text())  # noqa: B023
            group.rmdir()
        file.write_text(json.dumps(record | {"boot": "earlier"}))
    server.start()


def copy_folder(source, target):
    subprocess.run([shutil.which("cp"), "-a", "--sparse=always", source, target], check=True)
    return target
