"""Debian's Chromium, which can reach nothing but this machine."""

import os
import shutil
import subprocess
from contextlib import contextmanager

import httpx

from tests.harness import eventually
from tests.ports.support import free_ports, listens

FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
    --disable-component-update --disable-sync --no-proxy-server --disable-dev-shm-usage"""
ONLY_LOCALHOST = (
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE *.localhost, EXCLUDE localhost, "
    "EXCLUDE 127.0.0.1"
)


@contextmanager
def chromium(profile):
    """Gives a function that sends one WebDriver command."""
    [port] = free_ports(1)
    flags = [*FLAGS.split(), ONLY_LOCALHOST, f"--user-data-dir={profile}"]
    flags += ["--no-sandbox"] if os.geteuid() == 0 else []
    options = {"goog:chromeOptions": {"binary": shutil.which("chromium"), "args": flags}}
    with (
        subprocess.Popen(["chromedriver", f"--port={port}"], start_new_session=True) as driver,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False) as http,
    ):

        def post(path, **body):
            reply = http.post(path, json=body)
            assert reply.is_success, reply.text
            return reply.json()["value"]

        try:
            eventually(lambda: listens(port))
            session = post("/session", capabilities={"alwaysMatch": options})["sessionId"]
            yield lambda command, **body: post(f"/session/{session}/{command}", **body)
        finally:
            os.killpg(driver.pid, 9)
