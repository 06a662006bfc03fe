"""The database of a cluster. Every node keeps the same order of its own work as with SQLite."""

import asyncio
import hashlib
import logging
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from contextvars import Context
from functools import partial
from typing import Any, Concatenate, ParamSpec, TypeVar
from weakref import WeakValueDictionary

import sqlalchemy as sa

from sandlot._local import SetupError
from sandlot.server.errors import InvalidArgument, Unavailable
from sandlot.server.store import Lock, Store, changes, events, ordered, upgrading
from sandlot.server.tasks import uncancelled

P = ParamSpec("P")
T = TypeVar("T")

# A database that has gone silent is given up on within seconds, from either end.
_CONNECTING = {"connect_timeout": 3, "tcp_user_timeout": 5000, "keepalives_idle": 2}
_CONNECTING |= {"keepalives_interval": 1, "keepalives_count": 3}
_SESSION = (
    "SET tcp_keepalives_idle = 5; SET tcp_keepalives_interval = 1; SET tcp_keepalives_count = 5;"
    "SET tcp_user_timeout = 10000; SET statement_timeout = '60s'; SET jit = off;"
    "SET idle_in_transaction_session_timeout = '15s'"
)
_UNLIMITED = "SET LOCAL statement_timeout = 0; SET LOCAL idle_in_transaction_session_timeout = 0"
_LOCK = sa.text("SELECT pg_advisory_xact_lock(:id)")
_MARK = sa.text(
    "INSERT INTO commits (node, mark) SELECT :node, :mark"
    " WHERE :will_write OR pg_current_xact_id_if_assigned() IS NOT NULL"
    " ON CONFLICT (node) DO UPDATE SET mark = excluded.mark RETURNING mark"
)
# Unlike a SELECT, it waits for a transaction that has yet to end. It is never committed.
_LAST_MARK = sa.text(
    "INSERT INTO commits (node, mark) VALUES (:node, '')"
    " ON CONFLICT (node) DO UPDATE SET mark = commits.mark RETURNING mark"
)
_REST_SECONDS = 1  # after it could not be reached, calls fail at once for so long
_LOCKS_AT_ONCE = 64

log = logging.getLogger(__name__)


def _configure(connection: Any, _record: object) -> None:
    connection.execute(_SESSION)
    connection.commit()


def _reason(error: sa.exc.DBAPIError) -> str:
    return str(error.orig).partition("\n")[0][:300]


def _lock_id(name: str) -> int:
    return int.from_bytes(hashlib.sha256(f"sandlot {name}".encode()).digest()[:8], signed=True)


class SharedStore(Store):
    shared = True

    def __init__(self, url: str, node: str) -> None:
        self.node = node
        self._locking = ThreadPoolExecutor(_LOCKS_AT_ONCE, thread_name_prefix="store-lock")
        self._locks = WeakValueDictionary[str, _SharedLock]()
        self._followers: list[tuple[str, Callable[..., object], Callable[..., object]]] = []
        self._turn = asyncio.Lock()
        self._next_round: asyncio.Task[None] | None = None
        self._rest_until, self._closing, self._has_tables = 0.0, False, False
        self._open(_engine(url))
        try:
            if not self.run_now(upgrading.is_current):
                with self.exclusively("migrations"):
                    self.run_now(_migrate)
            self._has_tables = True
            self._cursor = self.run_now(changes.newest)
        except Unavailable as error:
            self.close()
            raise SetupError(str(error), "Check database_url.") from error

    def close(self) -> None:
        self._closing = True
        self._locking.shutdown()
        super().close()

    @contextmanager
    def _connected(self) -> Iterator[sa.Connection]:
        self._require_rested()
        try:
            connection = self._engine.connect()
        except sa.exc.DBAPIError as error:
            self._rest_until = time.monotonic() + _REST_SECONDS
            log.error("the database cannot be reached: %s", _reason(error))
            raise Unavailable("the server's database cannot be reached") from error
        with connection:
            try:
                yield connection
            except sa.exc.IntegrityError as error:
                raise Unavailable("another node made a change that conflicts; try again") from error
            except sa.exc.DataError as error:
                raise InvalidArgument(f"the database cannot hold that: {_reason(error)}") from error
            except (sa.exc.OperationalError, sa.exc.InternalError) as error:
                kind = _Disconnected if error.connection_invalidated else Unavailable
                raise kind(f"the server's database failed: {_reason(error)}") from error

    def _require_rested(self) -> None:
        if time.monotonic() < self._rest_until:
            raise Unavailable("the server's database cannot be reached")

    def _transact(
        self, query: Callable[Concatenate[sa.Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        with suppress(_Disconnected):  # as any idle connection is, after the database's restart
            return self._attempt(lambda connection: query(connection, *args, **kwargs))
        return self._attempt(lambda connection: query(connection, *args, **kwargs))

    _read = _transact

    def _attempt(self, query: Callable[[sa.Connection], T]) -> T:
        written = None
        try:
            with self._connected() as connection:
                info = connection.info
                try:
                    result = query(connection)
                    mark = self._mark(connection)
                    ordered.flush(connection)
                    added, written = info.get(events.ADDED), mark
                finally:
                    ordered.discard(info)
                    info.pop(events.ADDED, None)
                connection.commit()
        except _Disconnected:
            if not (written and self._was_committed(written)):
                raise
        if added and (announce := self.on_events):
            announce(added)
        return result

    def _mark(self, connection: sa.Connection) -> str | None:
        """Unless the transaction only reads. Its id would not do, since a crash can reuse that."""
        if not self._has_tables:
            return None
        values = {"node": self.node, "mark": uuid.uuid4().hex}
        mark: str | None = connection.scalar(
            _MARK, values | {"will_write": ordered.has_pending(connection)}
        )
        return mark

    def _was_committed(self, mark: str) -> bool:
        """The connection broke during its commit. Guessing would set the host against its rows."""
        while not self._closing:
            with suppress(Unavailable), self._connected() as connection:
                return bool(connection.scalar(_LAST_MARK, {"node": self.node}) == mark)
            time.sleep(_REST_SECONDS + 0.01)
        raise Unavailable("the server is stopping")

    async def run(
        self, query: Callable[Concatenate[sa.Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        self._require_rested()  # without waiting behind one that is in doubt
        return await super().run(query, *args, **kwargs)

    run_durably = run

    def checkpoint(self) -> None:
        """Every commit is durable already, and the log is the database's own."""

    @contextmanager
    def exclusively(self, name: str) -> Iterator[None]:
        """A node that dies or is cut off loses it with its connection."""
        with ExitStack() as held:
            try:
                held.enter_context(self._locked(name))
            except _Disconnected:
                held.enter_context(self._locked(name))
            yield

    @contextmanager
    def _locked(self, name: str) -> Iterator[None]:
        with ExitStack() as taking:
            connection = taking.enter_context(self._connected())
            connection.exec_driver_sql(_UNLIMITED)
            connection.execute(_LOCK, {"id": _lock_id(name)})
            release = taking.pop_all().close
        try:
            yield
        finally:
            with suppress(Unavailable, sa.exc.DBAPIError):
                release()

    def lock(self, name: str) -> Lock:
        return self._locks.setdefault(name, _SharedLock(self, name, self._locking))

    def follow(
        self,
        kind: changes.Kind,
        load: Callable[[sa.Connection, changes.Subjects], T],
        apply: Callable[[T, changes.Subjects], object],
    ) -> None:
        self._followers.append((kind, load, apply))

    async def catch_up(self) -> None:
        """Callers who come at once share a query, but never one that began before they came."""
        if self._next_round is None:
            self._next_round = asyncio.create_task(self._round(), context=Context())
            self._next_round.add_done_callback(lambda done: done.cancelled() or done.exception())
        await asyncio.shield(self._next_round)

    async def _round(self) -> None:
        """It runs in turn with this node's own changes, so it cannot undo a later one."""

        def fetch(connection: sa.Connection) -> tuple[int, list[Callable[[], object]]]:
            found, cursor = changes.since(connection, self._cursor)
            updates: list[Callable[[], object]] = []
            for kind, load, apply in self._followers:
                if (subjects := None if found is None else found.get(kind, set())) != set():
                    updates.append(partial(apply, load(connection, subjects), subjects))
            return cursor, updates

        async with self._turn:
            self._next_round = None
            self._cursor, updates = await self.run(fetch)
            for update in updates:
                update()


class _SharedLock:
    """Whoever holds it has seen every change that an earlier holder made."""

    def __init__(self, store: SharedStore, name: str, threads: ThreadPoolExecutor) -> None:
        self._store = store
        self._name = name
        self._threads = threads
        self._own = asyncio.Lock()
        self._held = ExitStack()

    async def __aenter__(self) -> None:
        async def take() -> None:
            locked = self._store.exclusively(self._name)
            loop = asyncio.get_running_loop()
            await loop.run_in_executor(self._threads, self._held.enter_context, locked)

        await self._own.acquire()
        try:
            await uncancelled(take())
            await self._store.catch_up()
        except BaseException:
            await self.__aexit__()
            raise

    async def __aexit__(self, *_: object) -> None:
        """It does not wait, so that its holder goes on before anything else can."""
        release = self._held.pop_all().close
        asyncio.get_running_loop().run_in_executor(None, release)
        self._own.release()


class _Disconnected(Unavailable):
    pass


def _engine(url: str) -> sa.Engine:
    try:
        parsed = sa.make_url(url).set(drivername="postgresql+psycopg")
        engine = sa.create_engine(
            parsed,
            connect_args={name: x for name, x in _CONNECTING.items() if name not in parsed.query},
            hide_parameters=True,
            pool_size=3,
            max_overflow=-1,
            pool_use_lifo=True,
        )
    except ImportError as error:
        raise SetupError(
            "PostgreSQL needs psycopg", "Run: pip install 'sandlot[cluster]'"
        ) from error
    except (sa.exc.ArgumentError, ValueError):
        raise SetupError("database_url is not like postgresql://user:password@host/name") from None
    sa.event.listen(engine, "connect", _configure)
    return engine


def _migrate(connection: sa.Connection) -> None:
    connection.exec_driver_sql(_UNLIMITED)
    upgrading.migrate(connection, "the database")
