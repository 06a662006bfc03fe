# Generated from _async/sandbox.py by scripts/generate. Do not edit.
"""The SDK's front door."""

from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, ClassVar, Self, Unpack

from sandlot._shared import network_messages, signing
from sandlot._shared.by_id import by_id
from sandlot._shared.call import Call
from sandlot._shared.config import (
    ApiParams,
    ConnectionConfig,
    ConnectionOptions,
    checked_headers,
    merged,
)
from sandlot._shared.isolation import Isolation, checked_isolation
from sandlot._shared.lifecycle import (
    SandboxLifecycle,
    SandboxOnResume,
    SandboxOnResumeOptions,
    lifecycle_fields,
    resume_fields,
)
from sandlot._shared.mounts import SandboxVolumeMounts, mount_fields
from sandlot._shared.network import SandboxNetworkOpts, SandboxNetworkUpdate
from sandlot._shared.sandboxes import (
    SandboxInfo,
    SandboxListOrder,
    SandboxQuery,
    whole,
)
from sandlot._sync.connection import configure, control, no_result, retrying
from sandlot._sync.identity import parse_opened
from sandlot._sync.interpreting import Interpreting
from sandlot._sync.observing import Observing
from sandlot._sync.paginator import SandboxPaginator
from sandlot._sync.pausing import Pausing
from sandlot._sync.snapshots import Snapshotting
from sandlot.exceptions import (
    InvalidArgumentException,
    SandboxException,
    SandboxNotFoundException,
    SandboxNotRunningException,
    SandlotException,
    TemplateNotFoundException,
    UnsupportedException,
    VolumeNotFoundException,
)

if TYPE_CHECKING:
    from logging import Logger

    from sandlot._shared.template.logs import OnLogs
    from sandlot._sync.commands import Commands
    from sandlot._sync.files import Filesystem
    from sandlot._sync.git import Git
    from sandlot._sync.native.forward import Forward
    from sandlot._sync.native.pty import Pty


def _open(call: Call, body: Mapping[str, object], on_logs: "OnLogs | None") -> dict[str, Any]:
    request = partial(control, call, "POST", "/v2/sandboxes", partial(parse_opened, call.config))
    try:
        return request(body, headers={"sandlot-wait": "false"})
    except SandboxException as error:
        if error.code != "template_building":
            raise
    from sandlot._shared.template.first_use import brief_log
    from sandlot._sync.build_link import BuildLink

    builds = BuildLink(call.config, call.operation, on_logs or brief_log(call.config.logger))
    builds.prepare(str(body["templateID"]))
    call.progress()
    return request(body)


class Sandbox(Interpreting, Observing, Pausing, Snapshotting):
    """An isolated Linux machine. Get one from `create` or `connect`.

    As a context manager, it is killed on exit. Calls about its life also work on the class, given
    its id, as in `Sandbox.kill(sandbox_id)`. Those take `ApiParams`, and raise
    `SandboxNotFoundException` once it has ended.

    Any call can raise `SandboxUnreachableException` if the server cannot be reached, and
    `AuthenticationException` if it refuses the key.
    """

    default_template: ClassVar[str] = "base"

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._id}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.kill()

    @property
    def sandbox_id(self) -> str:
        """What `connect` and the other calls on the class take."""
        return self._id

    @property
    def sandbox_domain(self) -> str:
        """The suffix of `get_host`'s names."""
        return self._domain

    @property
    def traffic_access_token(self) -> str | None:
        """The credential for its ports."""
        return self._traffic_token

    @property
    def connection_config(self) -> ConnectionConfig:
        """The server that it is on, and the options that its calls use."""
        return self._link.config

    @property
    def envd_api_url(self) -> str:
        """Where its commands and files are served."""
        return self._link.config.sandbox_url

    envd_direct_url = envd_api_url

    # Each is imported when it is first used. `files` needs protobuf, which is slow to import.

    @cached_property
    def commands(self) -> "Commands":
        """Runs commands."""
        from sandlot._sync.commands import Commands

        return Commands(self._link)

    @cached_property
    def files(self) -> "Filesystem":
        """Reads, writes and watches files."""
        from sandlot._sync.files import Filesystem

        return Filesystem(self._link)

    @cached_property
    def pty(self) -> "Pty":
        """Opens terminals."""
        from sandlot._sync.native.pty import Pty

        return Pty(self._link)

    @cached_property
    def git(self) -> "Git":
        """Runs git."""
        from sandlot._sync.git import Git

        return Git(self._link)

    @classmethod
    def create(
        cls,
        template: str | None = None,
        timeout: int | None = None,
        metadata: Mapping[str, str] | None = None,
        envs: Mapping[str, str] | None = None,
        secure: bool | None = None,
        allow_internet_access: bool | None = None,
        mcp: Mapping[str, Any] | None = None,
        network: SandboxNetworkOpts | None = None,
        iam: Mapping[str, Any] | None = None,
        lifecycle: SandboxLifecycle | None = None,
        volume_mounts: SandboxVolumeMounts | None = None,
        logger: "Logger | None" = None,
        idempotency_key: str | None = None,
        *,
        cpu_count: int | None = None,
        memory_mb: int | None = None,
        isolation: Isolation | None = None,
        auto_pause: bool = False,
        transcript: bool = False,
        on_build_logs: "OnLogs | None" = None,
        **opts: Unpack[ConnectionOptions],
    ) -> Self:
        """Starts a sandbox. A retry never starts a second.

        The first use of a ready-made template waits for its build, however long that takes.

        Args:
            template: By default `base`. A snapshot's id or name starts it from that snapshot.
            timeout: Seconds until it is killed or paused: 300. `set_timeout` changes that.
            metadata: Labels that `list` can filter by.
            envs: Variables for every command.
            secure: Changes nothing: every sandbox needs its token.
            allow_internet_access: By default True. False denies all but `network`'s `allow_out`.
            network: What it may reach, the headers to set on the way, and who may reach its ports.
            lifecycle: Whether it pauses at its timeout, whether a request then resumes it, and
                how long it is kept paused. By default it is killed.
            volume_mounts: For each absolute path, a volume or its name, or
                `{"volume": ..., "read_only": True}`.
            idempotency_key: While the sandbox runs, a create with the same key returns it.
            cpu_count: By default the server's, 2.
            memory_mb: By default the server's, 1024.
            isolation: "microvm" gives it a kernel of its own. By default it is a container, unless
                its template, snapshot, team or server calls for a microVM.
            auto_pause: E2B's old spelling of `lifecycle={"on_timeout": "pause"}`.
            transcript: Has it keep a list of its commands, cells and egress, for `get_transcript`.
            on_build_logs: Gets the log of such a build. By default its steps go to `logger` if
                there is one, and otherwise to stderr.

        Raises:
            ConfigurationException: If no server is configured or running.
            TemplateNotFoundException: If there is no such template or snapshot.
            BuildException: If the template had to be built, and that failed.
            VolumeNotFoundException: If there is no such volume.
            RateLimitException: If the host stays full through all the retries, or with the code
                `team_limit`, at once if the team is at a limit.
            InvalidArgumentException: If the size or timeout is beyond the server's limits, or
                `network`, `lifecycle` or `volume_mounts` has an unknown key or a wrong value.
            UnsupportedException: For `mcp` or `iam`, or a microVM that the server cannot give.
        """
        options = merged(cls._bound, {**opts, "logger": logger})
        config = configure(options, "Sandbox.create", None)
        call = Call(config, "Sandbox.create", missing=TemplateNotFoundException)
        if mcp is not None:
            raise call.error(
                UnsupportedException, "mcp cannot be honoured: Sandlot has no MCP gateway"
            )
        try:
            if idempotency_key is not None:
                call.key = checked_headers({"key": idempotency_key})["key"]
            body = {
                "templateID": template or cls.default_template,
                "timeout": cls._lifetime(timeout),
                "metadata": metadata and dict(metadata),
                "envVars": envs and dict(envs),
                "allow_internet_access": allow_internet_access,
                "cpuCount": cpu_count,
                "memoryMB": memory_mb,
                "isolation": checked_isolation(isolation, call.operation),
                "transcript": transcript or None,
                "network": network_messages.for_create(network),
                "iam": bool(iam) or None,  # which the server refuses, with its reason
                "volumeMounts": mount_fields(volume_mounts or {}) or None,
                **lifecycle_fields(lifecycle or {}, auto_pause),
            }
        except InvalidArgumentException as error:
            raise call.claim(error) from None
        # It may have memory to restore, or a kernel to fetch and boot.
        if body["templateID"] != Sandbox.default_template or isolation == "microvm":
            call.expect_silence()
        try:
            opened = _open(call, body, on_build_logs)
        except TemplateNotFoundException as error:
            if error.message.startswith("volume "):
                raise call.error(VolumeNotFoundException, error.message, status_code=404) from None
            raise
        return cls(**opened)

    @classmethod
    def beta_create(
        cls,
        template: str | None = None,
        timeout: int | None = None,
        auto_pause: bool = False,
        *args: Any,
        **options: Any,
    ) -> Self:
        """E2B's old name for `create`, whose further arguments follow `auto_pause`."""
        return cls.create(template, timeout, *args, auto_pause=auto_pause, **options)

    @classmethod
    def list(
        cls,
        query: SandboxQuery | None = None,
        limit: int | None = None,
        next_token: str | None = None,
        order: SandboxListOrder | None = None,
        **opts: Unpack[ApiParams],
    ) -> SandboxPaginator:
        """Lists sandboxes, paused ones too, newest first, in pages of `limit`: 100 at most."""
        return SandboxPaginator(query, limit, next_token, order, **merged(cls._bound, opts))

    @by_id
    def connect(
        self,
        timeout: int | None = None,
        *,
        on_resume: SandboxOnResume | SandboxOnResumeOptions | None = "restore",
        **opts: Unpack[ApiParams],
    ) -> "Sandbox":
        """Gets a sandbox, resumed if it was paused, to last at least `timeout` more seconds.

        Args:
            timeout: By default 300.
            on_resume: Applies only to a paused sandbox. "reboot" drops its memory and starts it
                from its files. A dict takes that as `action`, and a `cpu_count` and `memory_mb`.

        Raises:
            RateLimitException: If the host has no room to resume it.
            SandboxException: With the code `restore_failed`, if its memory cannot be restored.
        """
        call = self._call("connect", opts)
        try:
            body = {"timeout": self._lifetime(timeout), **resume_fields(on_resume)}
        except InvalidArgumentException as error:
            raise call.claim(error) from None
        call.expect_silence()
        path = self._path("/v2", "/connect")
        opened = control(call, "POST", path, partial(parse_opened, call.config), body)
        self._seen_running()
        return self if hasattr(self, "_link") else type(self)(**opened)

    def _prolong(self, seconds: int, **opts: Unpack[ApiParams]) -> None:
        """As `connect`, except that a paused sandbox stays paused."""
        call = self._call("connect", opts)
        control(call, "POST", self._path(suffix="/refreshes"), no_result, {"duration": seconds})

    @by_id
    def kill(self, **opts: Unpack[ApiParams]) -> bool:
        """Ends the sandbox, paused or not, and deletes its data. False if it had already ended."""
        call = self._call("kill", opts)
        try:
            control(call, "DELETE", self._path(), no_result)
        except SandboxNotFoundException:
            return call.may_have_acted
        return True

    @by_id
    def set_timeout(self, timeout: int, **opts: Unpack[ApiParams]) -> None:
        """Has it end `timeout` seconds from now, which may be sooner than it would have."""
        call = self._call("set_timeout", opts)
        control(call, "POST", self._path(suffix="/timeout"), no_result, {"timeout": whole(timeout)})

    @by_id
    def resize(
        self,
        *,
        cpu_count: int | None = None,
        memory_mb: int | None = None,
        **opts: Unpack[ApiParams],
    ) -> None:
        """Changes its CPUs, its memory or both, for commands that are running too.

        Raises:
            RateLimitException: If the host has no room for it to grow.
            SandboxException: If it is using more memory than that. Nothing is killed.
        """
        call = self._call("resize", opts)
        body = {"cpuCount": cpu_count, "memoryMB": memory_mb}
        control(call, "POST", self._path("/sandlot/v1", "/resize"), no_result, body)

    @by_id
    def update_network(self, network: SandboxNetworkUpdate, **opts: Unpack[ApiParams]) -> None:
        """Replaces its whole egress policy: what is left out is cleared, so `{}` opens it.

        Connections that the new policy forbids have been cut when this returns.

        Raises:
            InvalidArgumentException: For an unknown key or a wrong value. Nothing changes.
        """
        call = self._call("update_network", opts)
        try:
            body = network_messages.for_update(network)
        except InvalidArgumentException as error:
            raise call.claim(error) from None
        control(call, "PUT", self._path(suffix="/network"), no_result, body)

    @by_id
    def get_info(self, **opts: Unpack[ApiParams]) -> SandboxInfo:
        """Its state, template, size, metadata, network, volumes and times."""
        call = self._call("get_info", opts)
        return control(call, "GET", self._path(), SandboxInfo._parse)

    def is_running(self, request_timeout: float | None = None) -> bool:
        """False if it has ended or is paused. A server that cannot be reached raises instead."""
        call = self._link.call("Sandbox.is_running", request_timeout)

        def once() -> None:
            response = self._link.send(call, "GET", "/health", {})
            response.read_all(call.patience, 1 << 20)

        try:
            retrying(call, once)
        except SandboxNotRunningException:
            return False
        return True

    def get_host(self, port: int) -> str:
        """The host name that stands for one of its ports."""
        return f"{port}-{self._id}.{self._domain}"

    def get_url(self, port: int, path: str = "/", expires_in: float = 3600) -> str:
        """A link that opens one of its ports in a browser.

        If its ports are private, the link is signed, and opens that port for `expires_in` seconds.

        Raises:
            ConfigurationException: If the server is on another machine and has no domain.
        """
        return self._previews.url(self._link.call("Sandbox.get_url"), port, path, expires_in)

    def forward(
        self,
        port: int,
        local_port: int = 0,
        *,
        on_error: Callable[[SandlotException], object] | None = None,
    ) -> "Forward":
        """Listens on 127.0.0.1, and carries each TCP connection to one of its ports.

        Args:
            local_port: By default a free one.
            on_error: Is told why a connection could not be made. That connection is reset.

        Raises:
            InvalidArgumentException: If `local_port` is in use.
        """
        from sandlot._sync.native.forward import Forward

        call = self._link.call("Sandbox.forward")
        return Forward._open(call, self._link._headers, port, local_port, on_error)

    def download_url(
        self, path: str, user: str | None = None, use_signature_expiration: int | None = None
    ) -> str:
        """A URL from which anyone can GET the file: for that many seconds, or while this runs."""
        token = self._link.token
        return (self._previews.public_url or self.envd_api_url) + signing.signed_target(
            path, "read", user, token, use_signature_expiration
        )

    def upload_url(
        self, path: str, user: str | None = None, use_signature_expiration: int | None = None
    ) -> str:
        """A URL to which anyone can POST the file, as a form's `file`, for as long."""
        token = self._link.token
        return (self._previews.public_url or self.envd_api_url) + signing.signed_target(
            path, "write", user, token, use_signature_expiration
        )
