"""A cluster of real servers on loopback, over a real PostgreSQL, filled by a real import."""

import base64
import http.server
import json
import os
import shutil
import subprocess
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import psycopg

from sandlot import Sandlot
from tests import forking, harness
from tests.cluster.kubernetes import Kubernetes, Node
from tests.cluster.services import S3_ENV
from tests.operation.support import Team


def import_data(data_dir, secret_file, **settings):
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items() if value]
    command = [*harness.SANDLOT, "cluster", "import", f"--data-dir={data_dir}", *flags]
    env = harness.clean_environment() | S3_ENV | {"SANDLOT_CONFIG": os.devnull}
    command.append(f"--secret-file={secret_file}")
    if not (harness.Server.forks and forking.can_run(command)):
        return subprocess.run(command, env=env, capture_output=True, text=True, timeout=600)
    with tempfile.NamedTemporaryFile("r") as log:
        status = forking.Process(command, env, log.name).wait(600)
        return subprocess.CompletedProcess(command, status, "", log.read())


def seeded_folder(data_dir):
    """A single server's, with `base` and keys."""
    harness.plant_seed(data_dir)
    for name in ("api-key", "state/master-key", "state/authority.pem"):
        shutil.copy(harness.seed() / name, data_dir / name)
    return data_dir


class Cluster(ExitStack):
    """Unless it is given `s3`, its blobs are in a folder. `source` is the data that it imports."""

    def __init__(self, folder, postgres, s3=None, source=None, names=("a", "b"), **settings):
        super().__init__()
        self.folder, self.names, self.nodes = folder, names, {}
        self.source = source or seeded_folder(folder / "single")
        self.shared = {"database_url": postgres.new_database(), "s3_endpoint": s3 and s3.endpoint}
        self.shared["blobs_url"] = s3.new_prefix() if s3 else folder / "blobs"
        self.settings = {"pool_size": 0, "shared_volumes": True, "peer_port": 0} | settings

    def __enter__(self):
        with ExitStack() as undo:
            undo.push(self)
            for name in ("blobs", "keys", "volumes", "account"):
                (self.folder / name).mkdir()
            self._link_layers(self.folder / "blobs")
            imported = import_data(self.source, self.folder / "secret.json", **self.shared)
            assert imported.returncode == 0, imported.stderr
            for name, value in json.loads((self.folder / "secret.json").read_text())[
                "data"
            ].items():
                (self.folder / "keys" / name).write_bytes(base64.b64decode(value))
            self.kubernetes = self.enter_context(Kubernetes(self.folder / "account"))
            self.callback(self._remove)
            with ThreadPoolExecutor() as threads:
                list(threads.map(self.add, self.names))
            self.settle()
            undo.pop_all()
        return self

    @staticmethod
    def _link_layers(folder):
        """Copying `base` would be most of a test's time."""
        for layer in (harness.seed() / "layers").iterdir():
            (folder / layer.name).symlink_to(layer)

    def add(self, name, has_base=True, **settings):
        data_dir = self.folder / f"{name}-{os.urandom(4).hex()}"
        shutil.copytree(harness.seed() / "agents", data_dir / "agents")
        shutil.copytree(
            harness.seed() / "cache",
            data_dir / "cache",
            ignore=lambda _, x: [y for y in x if y.endswith(".ext4")],
        )
        (data_dir / "layers").mkdir()
        (data_dir / "sandlot.lock").touch()
        (data_dir / "volumes").symlink_to(self.folder / "volumes")
        if has_base:
            self._link_layers(data_dir / "layers")
        own = {"node": name, "cluster_keys": self.folder / "keys"}
        own["kubernetes_account"] = self.kubernetes.account
        shared = {key: value for key, value in self.shared.items() if value}
        node = harness.Server(data_dir, **shared | self.settings | own | settings)
        node.late_environment = self.kubernetes.environment | S3_ENV
        self.nodes[name], self.kubernetes.nodes[name] = node, Node()
        return node.start()

    def listed(self, through):
        return {
            x["name"]: x for x in through.api.get("/sandlot/v1/nodes").raise_for_status().json()
        }

    def reports(self):
        with psycopg.connect(self.shared["database_url"]) as database:
            return dict(database.execute("SELECT name, report FROM nodes").fetchall())

    def is_archived(self, sandbox):
        with psycopg.connect(self.shared["database_url"]) as database:
            query = "SELECT archive FROM sandboxes WHERE id = %s"
            return database.execute(query, [sandbox.sandbox_id]).fetchone()[0]

    def settle(self):
        """Until each node sees the others as Kubernetes has them."""
        wanted = {name: (True, x.cordoned) for name, x in self.kubernetes.nodes.items() if x.ready}

        def agrees(node):
            seen = {name: (x["ready"], x["draining"]) for name, x in self.listed(node).items()}
            return wanted.items() <= seen.items()

        harness.eventually(lambda: all(agrees(self.nodes[name]) for name in wanted), 30)

    def client(self, name, on=None, **options):
        """Its requests arrive at that node. With `on`, its sandboxes start on that one."""
        headers = {"api_headers": {"Sandlot-Node": on}} if on else {}
        return Sandlot(**self.nodes[name].options, **headers, **options)

    def node_of(self, sandbox_id, through):
        """From the list, which moves nothing. Empty if it is in the blob store alone."""
        listed = through.api.get("/v2/sandboxes").raise_for_status().json()
        return next(each["clientID"] for each in listed if each["sandboxID"] == sandbox_id)

    def await_node(self, sandbox, name, through="a"):
        node = self.nodes[through]
        harness.eventually(lambda: self.node_of(sandbox.sandbox_id, node) == name, 60)

    @contextmanager
    def cordoned(self, name):
        self.kubernetes.nodes[name].cordoned = True
        try:
            self.settle()
            yield
        finally:
            self.kubernetes.nodes[name].cordoned = False
            self.settle()

    def _remove(self):
        nodes = [*self.nodes.values()]
        self.kubernetes.nodes.update({name: Node() for name in self.nodes})
        for node in nodes:
            if node.process.poll() is not None:
                node.start()
        api = nodes[0].api
        for team in api.get("/sandlot/v1/teams").raise_for_status().json():
            headers = {"Sandlot-Team": team["name"]}
            for each in api.get("/v2/sandboxes", headers=headers).json():
                api.delete(f"/sandboxes/{each['sandboxID']}", headers=headers)
        with ExitStack() as stack:
            for node in nodes:
                stack.callback(node.remove)


def through(node, team):
    """The same team, with its requests arriving at that node."""
    return Team(node, team.name, team.key, team.key_id)


def remember(sandbox):
    """Starts a process that has a random word in its memory alone. Returns what `recall` gives."""
    script = "word=$(cat /proc/sys/kernel/random/uuid); mkfifo /tmp/word; "
    script += "while :; do echo $$ $word > /tmp/word; sleep 0.1; done"
    sandbox.commands.run(script, background=True, timeout=0).disconnect()
    return recall(sandbox)


def recall(sandbox):
    asking = "until [ -p /tmp/word ]; do sleep 0.02; done; head -1 /tmp/word"
    return sandbox.commands.run(asking).stdout


def cli(node, *arguments):
    env = harness.clean_environment() | {"SANDLOT_URL": node.url, "SANDLOT_API_KEY": node.key}
    command = [*harness.SANDLOT, *arguments]
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)


def at_once(*calls):
    with ThreadPoolExecutor(len(calls)) as threads:
        return [each.result() for each in [threads.submit(call) for call in calls]]


@contextmanager
def receiver():
    """Yields a webhook's URL, and the list of the events that have been posted to it."""
    events = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            events.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
            self.send_response(204)
            self.end_headers()

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}/", events
        finally:
            server.shutdown()
