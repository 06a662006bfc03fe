"""The database. Queries are plain functions of a connection, which `Store.run` calls."""

import asyncio
import sqlite3
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, AbstractContextManager, ExitStack, nullcontext
from contextvars import copy_context
from pathlib import Path
from typing import Concatenate, ParamSpec, TypeVar

import sqlalchemy as sa

from sandlot._local import SetupError
from sandlot.server.errors import Unavailable
from sandlot.server.records import Notice
from sandlot.server.store import changes, events, ordered, upgrading

P = ParamSpec("P")
T = TypeVar("T")
Lock = AbstractAsyncContextManager[None]  # that can be entered again and again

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

    shared = False  # with other nodes
    node = "local"

    def __init__(self, path: Path) -> None:
        # Parameters would put sandboxes' variables into error messages, and so into logs.
        url = sa.URL.create("sqlite", database=str(path))
        self._open(sa.create_engine(url, hide_parameters=True))
        sa.event.listen(self._engine, "connect", _configure)
        sa.event.listen(self._engine, "begin", lambda connection: _raw(connection).execute("BEGIN"))
        try:
            self._connection = self._held.enter_context(self._engine.connect())
            if not self.run_now(upgrading.is_current):
                self.run_now(upgrading.migrate, path)
        except (sa.exc.DatabaseError, sqlite3.DatabaseError, Unavailable) as error:
            raise SetupError(f"cannot open {path}: {getattr(error, 'orig', error)}") from error

    def _open(self, engine: sa.Engine) -> None:
        # Called on the store's thread, with the events that were committed.
        self.on_events: Callable[[list[Notice]], object] | None = None
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="store")
        self._reading = ThreadPoolExecutor(1, thread_name_prefix="store-reader")
        self._engine = engine
        self._held = ExitStack()

    def close(self) -> None:
        self._reading.shutdown()
        self._thread.shutdown()
        self._held.close()
        self._engine.dispose()

    def _transact(
        self, query: Callable[Concatenate[sa.Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        try:
            with self._connection.begin():
                result = query(self._connection, *args, **kwargs)
                ordered.flush(self._connection)
        except sa.exc.OperationalError as error:
            raise Unavailable(f"the server's database failed: {error.orig}") from error
        finally:
            ordered.discard(self._connection.info)
            added = self._connection.info.pop(events.ADDED, None)
        if added and (announce := self.on_events):
            announce(added)
        return result

    def _read(
        self, query: Callable[Concatenate[sa.Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        try:
            with self._engine.connect() as connection:
                return query(connection, *args, **kwargs)
        except sa.exc.OperationalError as error:
            raise Unavailable(f"the server's database failed: {error.orig}") from error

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
        return await asyncio.get_running_loop().run_in_executor(
            self._reading, lambda: self._read(query, *args, **kwargs)
        )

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

    def lock(self, name: str) -> Lock:
        """For changing what is kept in memory too. In a cluster, it holds across the nodes."""
        return asyncio.Lock()

    def exclusively(self, name: str) -> AbstractContextManager[None]:
        """As `lock`, for start-up. It blocks."""
        return nullcontext()

    def follow(
        self,
        kind: changes.Kind,
        load: Callable[[sa.Connection, changes.Subjects], T],
        apply: Callable[[T, changes.Subjects], object],
    ) -> None:
        """Has `catch_up` bring in what other nodes have changed. One server has no others."""

    async def catch_up(self) -> None:
        """Returns once every change that was committed before the call has been applied."""
