"""The database. Queries are plain functions of a connection, which `Store.run` calls."""

import asyncio
import sqlite3
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from pathlib import Path
from typing import Concatenate, ParamSpec, TypeVar

import sqlalchemy as sa

from sandlot._local import SetupError
from sandlot.server.errors import Unavailable
from sandlot.server.records import Notice
from sandlot.server.store import events

P = ParamSpec("P")
T = TypeVar("T")

_PRAGMAS = (
    "journal_mode = WAL",
    # A commit survives the server's death at once, and the host's after a checkpoint.
    "synchronous = NORMAL",
    "foreign_keys = ON",
    "secure_delete = ON",
)


def _configure(connection: sqlite3.Connection, _record: object) -> None:
    # Left to itself the driver runs schema changes outside any transaction.
    connection.isolation_level = None
    for pragma in _PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")


def _raw(connection: sa.Connection) -> sqlite3.Connection:
    driver = connection.connection.driver_connection
    assert isinstance(driver, sqlite3.Connection)
    return driver


class Store:
    """One connection on one thread: transactions run in the order in which they were asked for.

    `read` has a second of each, so that nothing else waits for a long search.
    """

    def __init__(self, path: Path) -> None:
        # Called on the store's thread, with the events that were committed.
        self.on_events: Callable[[list[Notice]], object] | None = None
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="store")
        self._reading = ThreadPoolExecutor(1, thread_name_prefix="store-reader")
        # Parameters would put sandboxes' variables into error messages, and so into logs.
        self._engine = sa.create_engine(
            sa.URL.create("sqlite", database=str(path)), hide_parameters=True
        )
        sa.event.listen(self._engine, "connect", _configure)
        sa.event.listen(self._engine, "begin", lambda connection: _raw(connection).execute("BEGIN"))
        try:
            self._connection = self._engine.connect()
            if not self.run_now(_is_current):
                self.run_now(_migrate, path)
        except (sa.exc.DatabaseError, sqlite3.DatabaseError, Unavailable) as error:
            raise SetupError(f"cannot open {path}: {getattr(error, 'orig', error)}") from error

    def close(self) -> None:
        self._reading.shutdown()
        self._thread.shutdown()
        self._connection.close()
        self._engine.dispose()

    def _transact(
        self, query: Callable[Concatenate[sa.Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        try:
            with self._connection.begin():
                result = query(self._connection, *args, **kwargs)
        except sa.exc.OperationalError as error:
            raise Unavailable(f"the server's database failed: {error.orig}") from error
        finally:
            added = self._connection.info.pop(events.ADDED, None)
        if added and (announce := self.on_events):
            announce(added)
        return result

    def run_now(
        self, query: Callable[Concatenate[sa.Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """For start-up, before there is an event loop, and for other threads."""
        inherit = copy_context().run
        return self._thread.submit(inherit, lambda: self._transact(query, *args, **kwargs)).result()

    async def run(
        self, query: Callable[Concatenate[sa.Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Runs `query` in a transaction of its own."""
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(
            self._thread, copy_context().run, lambda: self._transact(query, *args, **kwargs)
        )

    async def read(
        self, query: Callable[Concatenate[sa.Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """For a query that changes nothing. It sees every commit that has finished."""

        def read() -> T:
            try:
                with self._engine.connect() as connection:
                    return query(connection, *args, **kwargs)
            except sa.exc.OperationalError as error:
                raise Unavailable(f"the server's database failed: {error.orig}") from error

        return await asyncio.get_running_loop().run_in_executor(self._reading, read)

    async def run_durably(
        self, query: Callable[Concatenate[sa.Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """As `run`. This commit and all before it then survive the host's death."""

        def transact() -> T:
            _raw(self._connection).execute("PRAGMA synchronous = FULL")
            try:
                return self._transact(query, *args, **kwargs)
            finally:
                _raw(self._connection).execute("PRAGMA synchronous = NORMAL")

        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self._thread, copy_context().run, transact)

    def checkpoint(self) -> None:
        """Blocks until every commit is on disk and the write-ahead log holds no deleted row."""

        def truncate() -> None:
            _raw(self._connection).execute("PRAGMA wal_checkpoint(TRUNCATE)").close()

        try:  # between two reads, since SQLite cannot empty a log that is being read
            self._reading.submit(lambda: self._thread.submit(truncate).result()).result()
        except sqlite3.OperationalError as error:
            raise Unavailable(f"the server's database failed: {error}") from error


def _is_current(connection: sa.Connection) -> bool:
    """Each migration's file is named for its revision, as v0001_sandboxes.py is for 0001."""
    if not sa.inspect(connection).has_table("alembic_version"):
        return False
    newest = max(Path(__file__).parent.glob("migrations/versions/v*.py")).name[1:].partition("_")[0]
    return connection.scalars(sa.text("SELECT version_num FROM alembic_version")).all() == [newest]


def _migrate(connection: sa.Connection, path: Path) -> None:
    # Alembic would be a tenth of every start.
    from alembic import command
    from alembic.config import Config
    from alembic.util import CommandError

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "sandlot.server.store:migrations")
    try:
        command.upgrade(config, "head")
    except CommandError as error:
        raise SetupError(
            f"{path} was written by a newer Sandlot ({error})", "Upgrade this one."
        ) from error
