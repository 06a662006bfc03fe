"""Compares the server's records with the ledger. No work may be in progress."""

import sqlite3
from collections import Counter
from contextlib import closing, contextmanager

from bench.soak.ledger import Mismatch, expect
from sandlot import SandlotException

V1 = "/sandlot/v1"
RECORDED = "recorded"  # the team that keeps transcripts


@contextmanager
def _noting(ledger, subject):
    try:
        yield
    except (Mismatch, SandlotException) as error:
        ledger.fail(f"{subject}: {error}")


def pages(server, team, path):
    query = {}
    while True:
        reply = server.api.get(path, params=query, headers={"Sandlot-Team": team})
        yield from reply.raise_for_status().json()
        if not (token := reply.headers.get("X-Next-Token")):
            return
        query = {"nextToken": token}


async def shared_writes(world, ledger):
    for (volume, path), text in ledger.volume_files.items():
        with _noting(ledger, f"{volume.name}/{path}"):
            expect("its content", await volume.read_file(path), text)
    for name, writers in ledger.secrets.items():
        with _noting(ledger, name):
            info = await world.clients[0].AsyncSecret.get_info(name)
            given = {version: len(each) for version, each in writers.items()}
            expect("how often each version was given", given, Counter(range(1, info.version + 1)))
            expect("its last writer", [info.metadata["by"]], writers[info.version])


def records(server, ledger):
    """A sandbox that is not in the ledger was made by a retry that should have made none."""
    events, ends = Counter(), {}
    for team in ("default", RECORDED):
        events.update((x["subjectID"], x["type"]) for x in pages(server, team, f"{V1}/events"))
        ends |= {x["sandboxID"]: x["endKind"] for x in pages(server, team, f"{V1}/history")}
    known = {subject for subject, kind in events if kind.startswith("sandbox.")} | ends.keys()
    for sandbox_id in known - ledger.sandboxes.keys():
        ledger.fail(f"{sandbox_id}: no call was answered with this sandbox")
    for sandbox_id, record in ledger.sandboxes.items():
        with _noting(ledger, sandbox_id):
            for kind in ("sandbox.created", "sandbox.ended"):
                expect(f"its number of {kind} events", events[sandbox_id, kind], 1)
            expect("its end in the history", ends.get(sandbox_id), record.end)
            if record.commands is not None:
                entries = pages(server, RECORDED, f"{V1}/sandboxes/{sandbox_id}/transcript")
                found = [each["argv"][-1] for each in entries if each["kind"] == "command"]
                expect("its transcript", found, record.commands)
                ledger.counts["transcript"] += 1


def rows_left(server):
    """One that timed out keeps a row for an hour, to say so."""
    timed_out = "SELECT id FROM history WHERE kind = 'timeout'"
    queries = {
        "sandboxes": f"state != 'ended' OR id NOT IN ({timed_out})",
        "sandbox_logs": "sandbox_id NOT IN (SELECT id FROM sandboxes)",
        "sandbox_metadata": "1",
        "snapshots": "1",
        "volumes": "1",
        "secrets": "1",
        "transcripts": "sandbox_id NOT IN (SELECT id FROM history)",
    }
    uri = f"{(server.data_dir / 'state/sandlot.db').as_uri()}?mode=ro"
    with closing(sqlite3.connect(uri, uri=True)) as database:
        left = [x for (x,) in database.execute("PRAGMA integrity_check") if x != "ok"]
        for table, where in queries.items():
            if count := database.execute(f"SELECT count(*) FROM {table} WHERE {where}").fetchone()[
                0
            ]:
                left.append(f"{count} rows of {table}")
    return left
