"""Wherever a resize is cut short, the next server makes the row's size true."""

import random
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import httpx
from e2b import Sandbox

from tests.integration.sizes import HOLD, assert_size, hold, resize


def test_a_size_survives_a_restart_and_the_row_wins(start_server):
    server = start_server()
    sandbox = Sandbox.create(**server.options)
    hold(sandbox, HOLD % 20)
    resize(server, sandbox, cpuCount=1, memoryMB=128).raise_for_status()
    server.crash()
    server.start()
    assert_size(server, sandbox, 1, 128)

    server.crash()
    with closing(sqlite3.connect(server.data_dir / "state/sandlot.db")) as database, database:
        database.execute("UPDATE sandboxes SET cpus = 2, memory_mb = 512")
    server.start()
    assert_size(server, sandbox, 2, 512)


def test_a_crash_amid_resizes_leaves_one_true_size(start_server):
    server = start_server()
    sandboxes = [Sandbox.create(**server.options) for _ in range(4)]

    def churn(sandbox):
        with suppress(httpx.TransportError):
            while True:
                size = {"cpuCount": random.choice([1, 2]), "memoryMB": random.choice([128, 512])}
                resize(server, sandbox, **size).raise_for_status()

    for _ in range(4):
        with ThreadPoolExecutor() as threads:
            churning = threads.map(churn, sandboxes)
            time.sleep(random.uniform(0.2, 0.4))
            server.crash()
            list(churning)
        server.start()
        for sandbox in sandboxes:
            info = sandbox.get_info()
            assert_size(server, sandbox, info.cpu_count, info.memory_mb)
