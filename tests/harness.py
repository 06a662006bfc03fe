"""Real servers for the tests and the benchmark, and what they leave on the host."""

import fcntl
import functools
import glob
import hashlib
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from tests import forking

REPO = Path(__file__).resolve().parents[1]
CACHE = Path(os.environ.get("SANDLOT_TEST_CACHE", REPO / ".cache"))
SANDLOT = (sys.executable, "-m", "sandlot")


def eventually(condition, seconds=15):
    """Polls until `condition` returns something true, and returns that."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still {result!r} after {seconds} s"
        time.sleep(0.02)
    return result


def clean_environment():
    return {k: v for k, v in os.environ.items() if not k.startswith(("SANDLOT_", "E2B_"))}


@functools.cache
def seed():
    """A data folder in which `base` has been built. It is kept until its recipe changes."""
    source = REPO / "src/sandlot/server/templates/base.py"
    recipe = hashlib.sha256(source.read_bytes()).hexdigest()[:12]
    folder = CACHE / f"seed-{recipe}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "seed.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "url").exists():
            for stale in CACHE.glob("seed-*/"):
                shutil.rmtree(stale)
            builder = Server(
                folder, pool_size=0, debian_mirror=os.getenv("SANDLOT_DEBIAN_MIRROR", "")
            )
            builder.start(seconds=1800)
            builder.stop()
    return folder


def plant_seed(data_dir, source=None):
    """Makes a data folder that has `base` already, but no keys yet."""
    source = source or seed()
    (data_dir / "state").mkdir(mode=0o700, parents=True)
    shutil.copy(source / "state/sandlot.db", data_dir / "state")
    for name in ("agents", "cache"):
        shutil.copytree(source / name, data_dir / name, ignore=shutil.ignore_patterns("*.ext4"))
    (data_dir / "layers").mkdir(mode=0o700)
    for layer in (source / "layers").iterdir():
        (data_dir / "layers" / layer.name).symlink_to(layer)
    if any((source / "services").iterdir()):
        subprocess.run(["cp", "-a", source / "services", source / "trust", data_dir], check=True)


class Server:
    """`settings` are the server's own, such as pool_size=0."""

    forks = False  # the tests turn it on. The benchmark measures real starts and real memory.

    def __init__(self, data_dir, command=SANDLOT, environment=None, **settings):
        self.data_dir = data_dir
        self.command = command
        self.environment = environment or {}
        self.late_environment = {}  # which no import reads, so that a fork can have it
        self.settings = settings
        self.log = data_dir.with_name(f"{data_dir.name}.log")
        self.process = None
        self.port = 0

    def launch(self):
        """Starts the process without waiting for it. A restart keeps the port."""
        variables = {f"SANDLOT_{name.upper()}": str(value) for name, value in self.settings.items()}
        env = clean_environment() | {"SANDLOT_CONFIG": os.devnull} | variables | self.environment
        env |= self.late_environment
        command = [*self.command, "serve", f"--data-dir={self.data_dir}", f"--port={self.port}"]
        with self.log.open("ab") as log:
            # A fork's variables would come too late for its imports, and for /proc.
            if self.forks and not self.environment and forking.can_run(command):
                self.process = forking.Process(command, env, self.log)
                return
            self.process = subprocess.Popen(
                command,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def start(self, seconds=170):  # under emulation it takes about a minute
        starts = self.log.read_text().count("serving at") if self.log.exists() else 0
        self.launch()

        def serving():
            assert self.process.poll() is None, self.log.read_text()
            return self.log.read_text().count("serving at") > starts

        eventually(serving, seconds)
        self.url = (self.data_dir / "url").read_text().strip()
        self.port = int(self.url.rpartition(":")[2])
        self.key = (self.data_dir / "api-key").read_text().strip()
        # For the control plane. `envd` gives one for a sandbox.
        self.api = self.client({"X-API-Key": self.key})
        self.api.get("/health").raise_for_status()
        return self

    def client(self, headers=None):
        return httpx.Client(
            base_url=self.url, headers=headers, timeout=60, verify=False, trust_env=False
        )

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        return self.process.wait(120)

    def crash(self):
        self.stop(signal.SIGKILL)

    @functools.cached_property
    def env(self):
        """What `sandlot env` prints."""
        command = [*self.command, "env", f"--data-dir={self.data_dir}"]
        words = shlex.split(subprocess.check_output(command, text=True))
        return dict(word.split("=", 1) for word in words if word != "export")

    @property
    def options(self):
        """Keyword arguments that point one call of the e2b SDK at this server."""
        domain = f"localhost:{self.port}"
        return {"api_url": self.url, "sandbox_url": self.url, "api_key": self.key, "domain": domain}

    def envd_headers(self, sandbox_id):
        token = self.api.get(f"/sandboxes/{sandbox_id}").json()["envdAccessToken"]
        return {"E2b-Sandbox-Id": sandbox_id, "E2b-Sandbox-Port": "49983", "X-Access-Token": token}

    def envd(self, sandbox_id):
        return self.client(self.envd_headers(sandbox_id))

    def running(self):
        return [each["sandboxID"] for each in self.api.get("/sandboxes").raise_for_status().json()]

    def paused(self):
        """The first hundred."""
        listed = self.api.get("/v2/sandboxes", params={"state": "paused"}).raise_for_status()
        return [each["sandboxID"] for each in listed.json()]

    def machines(self):
        """The id of each sandbox that has a folder, pooled ones included."""
        return {path.name.partition("-")[0] for path in (self.data_dir / "sandboxes").iterdir()}

    def agent_pid(self, sandbox_id):
        (file,) = self.data_dir.glob(f"sandboxes/{sandbox_id}-*/pid")
        return int(file.read_text())

    def memory(self, field="VmRSS"):
        """Of the server's process, in bytes."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition(f"{field}:")[2].split()[0]) * 1024

    @property
    def cgroup_name(self):
        return "sandlot-" + hashlib.sha256(bytes(self.data_dir.resolve())).hexdigest()[:8]

    def cgroups(self):
        """The server's own groups, one in each hierarchy."""
        walk = os.walk("/sys/fs/cgroup")
        return [
            Path(top, self.cgroup_name) for top, folders, _ in walk if self.cgroup_name in folders
        ]

    def traces(self):
        """Every process, cgroup, mount, loop device and file of its sandboxes on the host."""
        found = [f"file {path}" for path in self.data_dir.glob("s[ac]*/*")]  # sandboxes, scratch
        for parent in self.cgroups():
            found += [f"cgroup {path}" for path in parent.iterdir() if path.is_dir()]
        marks = {
            "/proc/[0-9]*/cgroup": self.cgroup_name,
            "/proc/[0-9]*/cmdline": f"{self.data_dir}/sandboxes/",
            "/sys/block/loop*/loop/backing_file": f"{self.data_dir.name}/sandboxes/",
            "/proc/self/mountinfo": "/run/sandlot",
        }
        for pattern, mark in marks.items():
            for path in map(Path, glob.glob(pattern)):  # noqa: PTH207 (it bears with exits)
                with suppress(OSError):
                    text = path.read_text(errors="replace")
                    if mark in text and not _is_zombie(path.parent):
                        found.append(f"{path}: {next(x for x in text.splitlines() if mark in x)}")
        return found

    def remove(self):
        """Kills every sandbox, stops the server, and fails if anything is left or went wrong."""
        if self.process.poll() is not None:
            self.start()
        for sandbox_id in self.running() + self.paused():
            self.api.delete(f"/sandboxes/{sandbox_id}")
        assert self.stop() == 0, self.log.read_text()
        with suppress(AssertionError):  # the kernel clears a loop device a moment after its unmount
            eventually(lambda: not self.traces(), 5)
        assert self.traces() == [], self.traces()
        assert self.cgroups() == [], self.cgroups()
        assert "Traceback" not in self.log.read_text(), self.log.read_text()
        shutil.rmtree(self.data_dir)


def _is_zombie(folder):
    return (folder / "status").exists() and "State:\tZ" in (folder / "status").read_text()


@contextmanager
def running_server(data_dir, source=None, **settings):
    plant_seed(data_dir, source)
    server = Server(data_dir, **settings).start()
    try:
        yield server
    finally:
        server.remove()
