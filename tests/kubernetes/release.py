"""The chart, installed on a cluster as a user would install it."""

import base64
import json
import os
import subprocess

import httpx
import psycopg

from sandlot import Sandlot
from tests import harness
from tests.kubernetes import image
from tests.kubernetes.cluster import HOST, apply, get, kubectl, run

CHART = harness.REPO / "deploy/helm/sandlot"
NAME = "sandlot"
DATA_DIR = "/var/lib/sandlot-sandboxes-sandlot"
VALUES = {
    "image": f"{image.REPOSITORY}:{image.TAG}",
    "database": {"secret": "postgres"},
    "s3": {"url": "s3://bucket/prefix"},
}


def helm(*arguments, values):
    return run("helm", *arguments, "--values=-", stdin=json.dumps(values), seconds=170)


def shared_claim(name, folder):
    """Both nodes see that folder, as they would an NFS export."""
    folder.mkdir()
    both = {"accessModes": ["ReadWriteMany"], "storageClassName": ""}
    size = {"storage": "10Gi"}
    apply(
        "PersistentVolume", name, spec=both | {"capacity": size, "hostPath": {"path": str(folder)}}
    )
    spec = both | {"volumeName": name, "resources": {"requests": size}}
    apply("PersistentVolumeClaim", name, spec=spec)


class Release:
    def __init__(self, cluster, database, values):
        self.cluster, self.database, self.values = cluster, database, values

    def install(self, *nodes):
        helm("install", NAME, CHART, values=self.values)
        self.address = get("service", NAME)["spec"]["clusterIP"]
        self.url = f"http://{self.address}:8700"
        self.key = base64.b64decode(get("secret", "sandlot-keys")["data"]["api-key"]).decode()
        self.wait_for_rollout(*nodes)

    def serve_its_name(self):
        """In place of the cluster's DNS, for the hook that an uninstall runs."""
        self.cluster.launch(
            *("dnsmasq", "--no-daemon", f"--conf-file={os.devnull}", "--no-resolv", "--no-hosts"),
            *(f"--listen-address={HOST}", "--bind-interfaces", "--local=/#/"),
            f"--host-record={NAME}.sandboxes.svc.cluster.local,{self.address}",
        )

    def upgrade(self, **changes):
        self.values |= changes
        helm("upgrade", NAME, CHART, values=self.values)
        self.wait_for_rollout("one", "two")

    def wait_for_rollout(self, *nodes):
        kubectl("rollout", "status", f"daemonset/{NAME}", "--timeout=100s")
        self.wait_until_serving(*nodes)

    def wait_until_serving(self, *names):
        def agrees(name):
            try:
                nodes = self.ask("/sandlot/v1/nodes", at=name, seconds=3).raise_for_status().json()
            except httpx.HTTPError:
                return False
            return [x["name"] for x in nodes if x["ready"] and not x["draining"]] == [*names]

        harness.eventually(lambda: all(map(agrees, names)), 60)

    def pods(self):
        found = get("pods", "--selector=app.kubernetes.io/component=server")["items"]
        return {pod["spec"]["nodeName"]: pod for pod in found}

    def url_of(self, node):
        """Its pod's, or with None the Service's."""
        return f"http://{self.pods()[node]['status']['podIP']}:8700" if node else self.url

    def ask(self, path, at=None, seconds=60):
        """On a new connection."""
        headers = {"X-API-Key": self.key}
        return httpx.get(self.url_of(at) + path, headers=headers, timeout=seconds)

    def client(self, on=None, at=None):
        """With `on`, its sandboxes start on that node."""
        url, placing = self.url_of(at), {"api_headers": {"Sandlot-Node": on}} if on else {}
        return Sandlot(
            api_url=url, sandbox_url=url, api_key=self.key, domain="localhost", **placing
        )

    def node_of(self, sandbox):
        """From the list, which moves nothing. Empty if it is in S3 alone."""
        listed = self.ask("/v2/sandboxes").raise_for_status().json()
        return next(x["clientID"] for x in listed if x["sandboxID"] == sandbox.sandbox_id)

    def is_in_s3(self, sandbox):
        """The API does not tell, while a node has a copy too."""
        query = "SELECT archive IS NOT NULL FROM sandboxes WHERE id = %s"
        with psycopg.connect(self.database) as connection:
            return connection.execute(query, [sandbox.sandbox_id]).fetchone()[0]

    def shell(self, script, *arguments):
        """With the variables that point any client at the Service."""
        env = harness.clean_environment() | {"SANDLOT_URL": self.url, "SANDLOT_API_KEY": self.key}
        env["PATH"] = f"{harness.REPO}/.venv/bin:{env['PATH']}"
        command = ["sh", "-ec", f'variables=$(sandlot env); eval "$variables"; {script}', "-"]
        done = subprocess.run(
            [*command, *arguments], env=env, capture_output=True, text=True, timeout=120
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout + done.stderr
