"""Puts the server together, and runs it until it is told to stop."""

import asyncio
import gc
import logging
import os
import resource
import signal
import socket
import ssl
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    ExitStack,
    closing,
    nullcontext,
    suppress,
)
from functools import partial

import uvicorn
import uvloop

from sandlot._local import SetupError
from sandlot.server import doctor, logs
from sandlot.server.agent import binary
from sandlot.server.api import tls
from sandlot.server.api.app import App
from sandlot.server.api.connection import IDLE_SECONDS, Connection
from sandlot.server.api.services import Services
from sandlot.server.blobs import Blobs, stores
from sandlot.server.builds import ready_made
from sandlot.server.builds.cache import Cache
from sandlot.server.builds.collector import Collector
from sandlot.server.builds.housekeeping import Housekeeping
from sandlot.server.builds.job import Tools
from sandlot.server.builds.queue import INTERRUPTED, Builds
from sandlot.server.cluster import joining
from sandlot.server.cluster.member import Member
from sandlot.server.egress.authority import Authority, trusted_by_host
from sandlot.server.egress.gateway import Egress
from sandlot.server.errors import SandlotError, Unavailable
from sandlot.server.events.archive import Archive
from sandlot.server.events.feed import Feed
from sandlot.server.events.webhooks import Webhooks
from sandlot.server.folder import DataFolder
from sandlot.server.images.registry import Registries
from sandlot.server.images.web import Web
from sandlot.server.model import Build, Size, System
from sandlot.server.proxy.ports import Ports
from sandlot.server.proxy.site import Site
from sandlot.server.sandboxes.branching import Branching
from sandlot.server.sandboxes.capacity import Capacity
from sandlot.server.sandboxes.controls import Controls
from sandlot.server.sandboxes.disk_guard import DiskGuard
from sandlot.server.sandboxes.fleet import Fleet
from sandlot.server.sandboxes.isolating import Isolating
from sandlot.server.sandboxes.machines import Machines, Parts, open_runtime
from sandlot.server.sandboxes.networking import Networking
from sandlot.server.sandboxes.pausing import Pausing
from sandlot.server.sandboxes.pool import Pool
from sandlot.server.sandboxes.quotas import Quotas
from sandlot.server.sandboxes.reconciler import Reconciler
from sandlot.server.sandboxes.self_test import SelfTest
from sandlot.server.sandboxes.work import Work
from sandlot.server.sealing import Sealer
from sandlot.server.secrets import Secrets
from sandlot.server.settings import MIN_MEMORY_MB, Settings
from sandlot.server.shelf import Shelf
from sandlot.server.store import Store
from sandlot.server.tasks import every
from sandlot.server.teams.directory import Teams
from sandlot.server.teams.keys import Keys
from sandlot.server.teams.tokens import Tokens
from sandlot.server.templates import base
from sandlot.server.templates.catalogue import Templates
from sandlot.server.templates.names import BASE
from sandlot.server.templates.snapshots import Snapshots
from sandlot.server.templates.trust import Trust
from sandlot.server.volumes import Volumes

log = logging.getLogger(__name__)


def serve(settings: Settings) -> None:
    logs.configure(settings.log_format)
    doctor.require_basics()
    os.umask(0o022)
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    folder = DataFolder(settings.data_dir)
    with ExitStack() as stack:
        stack.enter_context(folder.lock(settings.shared_volumes))
        tls_context = (
            tls.context(settings.tls_cert, settings.tls_key) if settings.tls_cert else None
        )
        listener, grpc_listener, tls_listener = _listeners(settings, stack)
        runtime = stack.enter_context(closing(open_runtime(folder, settings)))
        runtime.require(settings.isolation)
        store = stack.enter_context(closing(_open_store(settings, folder)))
        tokens = Tokens(folder)
        sealer, shelf = Sealer(tokens.key("sealing")), None
        if store.shared:
            joining.share_authority(store, folder, sealer)
            shelf = Shelf(
                stores.at(settings.blobs_url or "", settings.s3_endpoint), store, folder.scratch
            )
        with store.exclusively("teams"):
            teams = Teams(store)
            keys, quotas = Keys(folder, store, teams), Quotas(teams, store)

        layers, agents, trusts = map(Blobs, (folder.layers, folder.agents, folder.trust))
        agent = binary.install(folder, agents, settings.agent_binary)
        egress = Egress(settings, Authority(folder))
        web = Web(egress.dialer, egress.callers)
        registries = Registries(web, settings.registry_mirrors, settings.insecure_registries)
        trust = Trust(folder, trusts, trusted_by_host() + egress.authority.certificate)
        parts = Parts(layers, agents, trust, folder.services, agent, shelf)
        with store.exclusively("base"):  # which one node builds, while the others wait
            templates = Templates(store)
            if not templates.has_base and (built := _bootstrap_base(settings, folder, parts)):
                templates.add_at_start(built)
        snapshots = Snapshots(folder, store, templates, shelf)
        volumes = Volumes(settings, folder, store, shelf)
        store.checkpoint()

        secrets = Secrets(store, sealer, tokens.key("placeholders"))
        networking = Networking(egress, sealer, secrets.reveal)
        isolating = Isolating(settings.isolation, teams, runtime)
        machines = Machines(
            runtime, isolating, parts, volumes, folder.sandboxes, settings.max_processes
        )
        pool = Pool(settings, machines, egress.default.screen)
        capacity = Capacity(settings, runtime.cpus)
        bare = System(Build("", "", "", (), {}, "root", None), agent, trust.plain, disk_mb=64)
        trial = machines.spec("selftest", bare, Size(1, MIN_MEMORY_MB), egress.default.screen)
        self_test, work = SelfTest(runtime, trial, folder), Work()
        pausing = Pausing(store, machines, capacity, networking, self_test, quotas, work)
        fleet = Fleet(
            *(settings, store, templates, snapshots, tokens),
            *(machines, pool, capacity, networking, pausing),
        )
        controls = Controls(
            fleet, store, parts, capacity, networking, pausing, settings.max_timeout
        )
        branching = Branching(fleet, snapshots, store, machines, capacity, networking, pausing)
        cache = Cache(layers, folder.scratch, store)
        collector = Collector(settings, cache, templates, fleet, capacity, runtime)
        quotas.stored += volumes.bytes_of, snapshots.bytes_of, collector.bytes_of
        tools = Tools(
            *(settings, cache, collector, machines, pool, capacity),
            *(networking, self_test, registries, web),
        )
        builds = Builds(tools, templates, store, folder.scratch, work)
        housekeeping = Housekeeping(builds, templates, fleet)
        guard = DiskGuard(settings.min_free_disk_mb, machines)
        reconciler = Reconciler(
            fleet, controls, pausing, store, machines, capacity, guard, settings.hibernate_after
        )
        feed, archive = Feed(store), Archive(settings, store, teams, fleet)
        webhooks = Webhooks(store, feed, web, sealer, tokens)
        url = _url(listener)
        grpc_port = _port(grpc_listener) if grpc_listener else None
        tls_port = _port(tls_listener) if tls_listener else None
        site = Site.of(settings, _port(listener), tls_port, grpc_port)
        ports = Ports(controls, site, keys, tokens, settings.max_inbound_connections)
        stopping, member = asyncio.Event(), None
        if store.shared:
            peers = stack.enter_context(_bind(settings.peer_host, settings.peer_port, "peer_port"))
            member = Member(store, tokens, fleet, pausing, builds, templates, peers)
            is_calm = member.is_calm
            reconciler.may_expire = lambda: is_calm() and not stopping.is_set()
        app = App(
            Services(
                *(folder, fleet, controls, branching, templates, builds, housekeeping),
                *(secrets, volumes, keys, tokens, site, ports),
                *(quotas, feed, webhooks, archive, member, stopping),
            ),
            settings.log_requests,
        )
        server = _HttpServer(app)

        async def tidy_archive() -> None:
            if member is None or member.warden.is_on_duty:
                await archive.tidy()

        async def run() -> None:
            def stop() -> None:
                stopping.set()
                server.stop()
                webhooks.stop()
                feed.stop()
                builds.stop_all(INTERRUPTED)

            for number in (signal.SIGINT, signal.SIGTERM):
                asyncio.get_running_loop().add_signal_handler(number, stop)
            await reconciler.recover()
            work.spawn(isolating.prepare())
            await builds.settle()
            if not templates.has_base:
                await _pull_base(builds, settings.base_image or ready_made.DEBIAN_IMAGE)
            await builds.own.offer()
            pool.expect(pool.usual(None, templates.resolve(None, BASE)), settings.pool_size)
            duties = [asyncio.create_task(each.run()) for each in (reconciler, housekeeping)]
            chores = every(60, tidy_archive), every(60, keys.save_use)
            duties += map(asyncio.create_task, chores)
            webhooks.start()
            warming = asyncio.create_task(pool.keep_warm(lambda: not capacity.shortage()))
            try:
                listener.listen(server.config.backlog)
                if grpc_listener:
                    await server.add_grpc(app, grpc_listener)
                if tls_listener and tls_context:
                    server.add_tls(tls_listener, tls_context)
                if member and app.router:
                    hand_over = partial(app.router.hand_over, app)
                    await server.also(member.serving(app, hand_over, feed, webhooks, snapshots))
                stack.enter_context(folder.announce(url))
                log.info("serving at %s", url)
                gc.freeze()  # what start-up made is never garbage, and need not be scanned again
                await server.serve([listener])
            finally:
                for duty in duties:
                    duty.cancel()
                builds.stop_all(INTERRUPTED)
                pool.close()
                await asyncio.gather(warming, fleet.close(), volumes.close())
                with suppress(Unavailable):
                    await keys.save_use()
            running = sum(not each.paused for each in fleet.sandboxes.values())
            log.info("stopped, leaving %d sandboxes running", running)

        async def run_with_feed() -> None:
            with feed.listening():
                async with member.beating() if member else nullcontext():
                    await run()

        uvloop.run(run_with_feed())
        if member:
            member.clean_up(folder)


class _HttpServer(uvicorn.Server):
    def __init__(self, app: App) -> None:
        super().__init__(
            uvicorn.Config(
                app,
                http=Connection,
                ws="none",
                lifespan="off",
                log_config=None,
                access_log=False,  # a signed URL is a credential
                proxy_headers=False,
                server_header=False,
                timeout_keep_alive=IDLE_SECONDS,
                timeout_graceful_shutdown=10,
            )
        )
        self._others = AsyncExitStack()
        self._tls: tuple[socket.socket, ssl.SSLContext] | None = None

    def add_tls(self, listener: socket.socket, context: ssl.SSLContext) -> None:
        listener.listen(self.config.backlog)
        self._tls = listener, context
        log.info("TLS is on port %d", _port(listener))

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        """uvicorn has TLS on all of its sockets or on none."""
        await super().startup(sockets)
        if self._tls:
            secure = await asyncio.get_running_loop().create_server(
                lambda: Connection(self.config, self.server_state, {}),
                sock=self._tls[0],
                ssl=self._tls[1],
                backlog=self.config.backlog,
            )
            self.servers.append(secure)

    async def also(self, service: AbstractAsyncContextManager[None]) -> None:
        """It stops when this does."""
        await self._others.enter_async_context(service)

    async def add_grpc(self, app: App, listener: socket.socket) -> None:
        from sandlot.server.api.grpc_listener import serving  # Hypercorn is loaded only for this

        await self.also(serving(app, listener, self.config.backlog))
        log.info("gRPC is on %s", _url(listener).removeprefix("http://"))

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        await asyncio.gather(self._others.aclose(), super().shutdown(sockets))

    def stop(self) -> None:
        self.should_exit = True

    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        """uvicorn would raise the signal again as it ends, before the pool has been removed."""
        return nullcontext()


def _open_store(settings: Settings, folder: DataFolder) -> Store:
    if settings.database_url:
        return joining.open_store(settings, folder)
    if (
        folder.authority.exists()
        and not folder.database.exists()
        and any(folder.sandboxes.iterdir())
    ):
        raise SetupError(
            f"{folder.root} has sandboxes but no database, as a cluster's node has",
            "Give this server another --data-dir.",
        )
    return Store(folder.database)


def _bootstrap_base(settings: Settings, folder: DataFolder, parts: Parts) -> Build | None:
    """None if it is to be built from an image."""
    if settings.base_image:
        return None
    base.require_room(folder)
    try:
        built = base.build(folder, parts.layers, settings.debian_mirror)
    except SetupError as error:
        log.warning("%s. %s", error, error.hint)
        return None
    return parts.shelf.put_at_start(built, parts.layers) if parts.shelf else built


async def _pull_base(builds: Builds, image: str) -> None:
    log.info("building the base template from the image %s", image)
    try:
        await builds.own.build(BASE, await ready_made.base_from(image), None)
    except SandlotError as error:
        raise SetupError(
            str(error), "It needs a Debian mirror, or a Debian image that base_image can name."
        ) from error


def _bind(host: str, port: int, flag: str) -> socket.socket:
    """Early, so that a port in use is reported before the base template is built."""
    with ExitStack() as undo:
        try:
            family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
            listener = undo.enter_context(socket.socket(family))
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            # Transfers have no deadline, so this is what ends one whose client has vanished.
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 120)
            listener.bind(address)
        except (OSError, UnicodeError) as error:
            raise SetupError(
                f"cannot listen on {host}, port {port}: {error}",
                f"Choose another --host or {flag}.",
            ) from error
        undo.pop_all()
    return listener


def _listeners(
    settings: Settings, stack: ExitStack
) -> tuple[socket.socket, socket.socket | None, socket.socket | None]:
    """For HTTP, gRPC and TLS. Once there is TLS, nothing in the clear leaves the host."""
    plain_host = "127.0.0.1" if settings.tls_cert else settings.host
    main = stack.enter_context(_bind(plain_host, settings.port, "--port"))
    taken = {_port(main)}

    def another(name: str, host: str, port: int) -> socket.socket:
        flag = f"--{name.lower()}-port"
        if port in taken:  # two sockets may bind one port until either listens
            raise SetupError(f"{name} cannot share port {port}", f"Choose another {flag}.")
        listener = stack.enter_context(_bind(host, port, flag))
        taken.add(_port(listener))
        return listener

    grpc = None if settings.grpc_port is None else another("gRPC", plain_host, settings.grpc_port)
    secure = another("TLS", settings.host, settings.tls_port) if settings.tls_cert else None
    return main, grpc, secure


def _port(listener: socket.socket) -> int:
    port: int = listener.getsockname()[1]
    return port


def _url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
