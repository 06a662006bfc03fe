"""Copies a single server's data into an empty cluster. The folder stays usable by itself."""

import asyncio
import base64
import json
import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from sandlot._local import SetupError
from sandlot.server.blobs import Blobs, stores
from sandlot.server.cluster import joining
from sandlot.server.errors import SandlotError
from sandlot.server.folder import DataFolder
from sandlot.server.model import NO_NODE, Rest, SandboxRecord, Spent, State
from sandlot.server.runtime import Machine, Runtime
from sandlot.server.sandboxes import states
from sandlot.server.sandboxes.machines import identify, open_runtime
from sandlot.server.sealing import Sealer
from sandlot.server.settings import Settings
from sandlot.server.shelf import Shelf
from sandlot.server.store import (
    Store,
    builds,
    events,
    ordered,
    sandboxes,
    schema,
    snapshots,
    values,
)
from sandlot.server.store import volumes as volume_rows
from sandlot.server.store.postgres import SharedStore
from sandlot.server.teams.tokens import Tokens

Say = Callable[[str], None]
Patches = dict[tuple[str, str], dict[str, Any]]  # columns that differ, by table and id

_BATCH = 2000
_NOT_COPIED = {"build_cache", "counters", "blobs"}


def run(settings: Settings, secret_file: Path, secret_name: str, say: Say) -> Counter[str]:
    """Returns how many rows each table got. It can be run again if it fails."""
    if not (settings.database_url and settings.blobs_url):
        raise SetupError("it needs the cluster's --database-url and --blobs-url")
    if not (folder := DataFolder(settings.data_dir)).database.exists():
        raise SetupError(f"{folder.root} is not a single server's data folder")
    with ExitStack() as stack:
        stack.enter_context(folder.lock())
        blobs = stores.at(settings.blobs_url, settings.s3_endpoint)
        target = stack.enter_context(closing(SharedStore(settings.database_url, "import")))
        target.run_now(_require_empty)
        _write_secret(folder, secret_file, secret_name)
        source = stack.enter_context(closing(Store(folder.database)))
        runtime = stack.enter_context(closing(open_runtime(folder, settings)))
        shelf = Shelf(blobs, target, folder.scratch)
        try:
            patches = asyncio.run(_upload(folder, source, runtime, shelf, say))
            say("Copying the database")
            return target.run_now(_copy, source, patches, folder)
        except (SandlotError, OSError) as error:
            raise SetupError(f"the import failed: {error}", "It can be run again.") from error


def _require_empty(connection: sa.Connection) -> None:
    if connection.scalar(sa.select(sa.func.count()).select_from(schema.teams)):
        raise SetupError(
            "that database is in use already, and two sets of data cannot be merged",
            "Import into a new one, before you install the chart.",
        )


def _write_secret(folder: DataFolder, path: Path, name: str) -> None:
    """Its tokens, secrets and API key then work as they did."""
    keys = {
        joining.MASTER_KEY: folder.master_key.read_bytes().hex().encode(),
        joining.API_KEY: folder.api_key.read_bytes().strip(),
    }
    data = {key: base64.b64encode(value).decode() for key, value in keys.items()}
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "data": data}
    text = json.dumps(secret, indent=2) + "\n"
    try:
        with suppress(FileExistsError):
            path.touch(0o600, exist_ok=False)
            path.write_text(text)
            if "SUDO_UID" in os.environ:  # who runs kubectl next
                os.chown(path, int(os.environ["SUDO_UID"]), -1)
        if path.read_text() != text:
            raise SetupError(f"{path} exists already", "Name another --secret-file.")
    except (OSError, ValueError) as error:
        raise SetupError(f"cannot write {path}: {error}") from error


async def _put_to_rest(
    record: SandboxRecord, machine: Machine, source: Store, runtime: Runtime, say: Say
) -> SandboxRecord:
    """Its row comes first, so that the single server would still find it whole."""
    if record.state is State.RUNNING:
        record = await source.run_durably(states.pause, record, Rest.FROZEN)
    if machine.alive and not machine.hibernated and record.rest is not Rest.STOPPED:
        await machine.freeze()
        await machine.sync()
        try:
            await runtime.hibernate(machine, None)
        except (OSError, SetupError, SandlotError) as error:
            raise SetupError(
                f"the memory of sandbox {record.id} cannot be saved: {error}",
                "Start the server, and kill it or pause it with its files alone.",
            ) from error
        say(f"Hibernated sandbox {record.id}")
    rest = (
        Rest.HIBERNATED if machine.hibernated and record.rest is not Rest.STOPPED else Rest.STOPPED
    )
    await (machine.stop() if rest is Rest.HIBERNATED else machine.forget_memory())
    await machine.swept()
    return await source.run_durably(states.set_rest, record, rest)


async def _upload(
    folder: DataFolder, source: Store, runtime: Runtime, shelf: Shelf, say: Say
) -> Patches:
    patches: Patches = {}
    found = sorted(await runtime.recover(), key=identify)
    kept = []
    for record in await source.run(sandboxes.unended, source.node):
        ours = (x for x in found if identify(x)[0] == record.id and x.has_disk)
        machine = next((x for x in ours if identify(x)[1] >= record.generation), None)
        if machine is None or record.end_reason:
            await source.run(states.finish, record, record.end_reason or states.LOST, Spent())
        else:
            kept.append((await _put_to_rest(record, machine, source, runtime, say), machine))
    for machine in {*found} - {machine for _, machine in kept}:
        await machine.destroy()

    for record, machine in kept:  # only now, since they may share a volume
        say(f"Uploading sandbox {record.id}")
        archive = await shelf.put_folder(folder.sandboxes / machine.name)
        patches["sandboxes", record.id] = {"archive": archive, "expires_at": record.expires_at}
    for snapshot in await source.run(snapshots.load):
        say(f"Uploading snapshot {snapshot.reference}")
        archive = await shelf.put_folder(folder.snapshots / snapshot.id)
        patches["snapshots", snapshot.id] = {"archive": archive}
    for volume in await source.run(volume_rows.load):
        say(f"Uploading volume {volume.name}")
        archive = await shelf.put_folder(folder.volumes, [folder.volumes / f"{volume.id}.ext4"])
        patches["volumes", volume.id] = {"archive": archive}

    say("Uploading the templates")
    await shelf.put_all([*folder.agents.iterdir(), *folder.trust.iterdir()])
    ids = await source.run(lambda each: each.scalars(sa.select(schema.builds.c.id)).all())
    layers = Blobs(folder.layers)
    for build_id in ids:
        build = (await source.run(builds.load, [build_id]))[build_id]
        # One that was retired, and that nothing uses, may have lost its layers already.
        files = [each for each in map(layers.path, build.layers) if each.exists()]
        await shelf.put_all(files)
        patch: dict[str, Any] = {"sizes": [each.stat().st_size for each in files], "node": None}
        if build.saved:
            archive = await shelf.put_folder(folder.services / build.id)
            patch["saved"] = asdict(replace(build.saved, archive=archive))
        patches["builds", build.id] = patch
    return patches


def _batches(source: Store, table: sa.Table) -> Iterator[list[Mapping[str, Any]]]:
    rowid: sa.ColumnClause[int] = sa.column("rowid")
    after = -(1 << 63)
    while True:
        select = sa.select(rowid, table).where(rowid > after).order_by(rowid).limit(_BATCH)
        if not (rows := source.run_now(lambda each, query: each.execute(query).all(), select)):
            return
        after = rows[-1][0]
        yield [dict(zip(table.c.keys(), row[1:], strict=True)) for row in rows]


def _copy(
    connection: sa.Connection, source: Store, patches: Patches, folder: DataFolder
) -> Counter[str]:
    """In one transaction, so that a failure leaves the database empty."""
    _require_empty(connection)
    counts: Counter[str] = Counter()
    for table in (x for x in schema.metadata.sorted_tables if x.name not in _NOT_COPIED):
        for batch in _batches(source, table):
            rows = [
                {name: schema.storable(x) if isinstance(x, str) else x for name, x in row.items()}
                | ({"node": NO_NODE} if table is schema.sandboxes else {})
                | patches.get((table.name, row.get("id", "")), {})
                for row in batch
            ]
            connection.execute(table.insert(), rows)
            counts[table.name] += len(rows)
    for table in (schema.sandbox_logs, schema.transcripts):
        sequence = sa.func.pg_get_serial_sequence(table.name, "id")
        connection.execute(sa.select(sa.func.setval(sequence, sa.func.max(table.c.id))))
    ordered.continue_after(connection, schema.events, source.run_now(events.newest))
    sealer = Sealer(Tokens(folder).key("sealing"))
    values.change(
        connection, "authority", joining.seal_authority(folder.authority.read_bytes(), sealer)
    )
    return counts
