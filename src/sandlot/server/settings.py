"""The server's settings. docs/configuration.md explains each."""

import re
from ipaddress import IPv4Network
from pathlib import Path
from typing import Annotated, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
)
from pydantic_core import PydanticCustomError
from pydantic_settings import BaseSettings, EnvSettingsSource, NoDecode, SettingsConfigDict

from sandlot._local import DEFAULT_DATA_DIR, SetupError, read_config
from sandlot.server.isolation import Isolation

MIN_MEMORY_MB = 64
MIN_VOLUME_MB, MAX_VOLUME_MB = 16, 4 << 20


def _listed(value: object) -> object:
    return value.replace(",", " ").split() if isinstance(value, str) else value


def _destinations(entries: tuple[str, ...]) -> tuple[str, ...]:
    for entry in entries:
        network, colon, port = entry.partition(":")
        try:
            IPv4Network(network)
            if colon and not 0 < int(port) < 65536:
                raise ValueError
        except ValueError:
            examples = "10.1.0.0/16, 10.1.2.3 or 10.1.2.3:5432"
            raise PydanticCustomError(
                "destination", f"Each entry should be like {examples}"
            ) from None
    return entries


def _authority(text: str) -> str | None:
    """A host's name with an optional port, in lower case."""
    match = re.fullmatch(
        r"(?:[a-z0-9-]{1,63}\.){0,16}[a-z0-9-]{1,63}(?::([0-9]{1,5}))?", text.lower()
    )
    return match[0] if match and 0 < int(match[1] or 1) < 65536 else None


def _domain(text: str) -> str:
    if not (domain := _authority(text)) or re.fullmatch(r"[0-9.:]+", domain):
        raise PydanticCustomError("domain", "Input should be a name like sandboxes.example.com")
    return domain


def _origin(text: str) -> str:
    scheme, _, rest = text.removesuffix("/").partition("://")
    if scheme not in ("http", "https") or not (authority := _authority(rest)):
        raise PydanticCustomError(
            "origin", "Input should be like https://example.com, with no path"
        )
    return f"{scheme}://{authority}"


Entries = Annotated[tuple[str, ...], NoDecode, BeforeValidator(_listed)]
Destinations = Annotated[Entries, AfterValidator(_destinations)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="SANDLOT_", env_ignore_empty=True, extra="forbid", frozen=True
    )

    host: str = "127.0.0.1"
    port: int = Field(8700, ge=0, le=65535)
    grpc_port: int | None = Field(None, ge=0, le=65535)
    data_dir: Path = DEFAULT_DATA_DIR

    domain: Annotated[str, AfterValidator(_domain)] | None = None
    public_url: Annotated[str, AfterValidator(_origin)] | None = None
    tls_cert: Path | None = None
    tls_key: Path | None = None
    tls_port: int = Field(8743, ge=0, le=65535)
    max_inbound_connections: int = Field(1024, ge=1)

    default_cpus: int = Field(2, ge=1)
    default_memory_mb: int = Field(1024, ge=MIN_MEMORY_MB)
    disk_mb: int = Field(10240, ge=64, le=4 << 20)
    volume_mb: int = Field(10240, ge=MIN_VOLUME_MB, le=MAX_VOLUME_MB)
    max_processes: int = Field(1024, ge=16, le=1 << 20)
    max_timeout: int = Field(7 * 24 * 3600, ge=1, le=100 * 365 * 24 * 3600)

    max_sandboxes: int = Field(2000, ge=1)
    memory_overcommit: float = Field(10, gt=0, allow_inf_nan=False)
    min_free_memory_mb: int = Field(256, ge=0)
    min_free_disk_mb: int = Field(2048, ge=0)
    pool_size: int = Field(8, ge=0, le=1000)

    hibernate_after: float = Field(30, ge=0, allow_inf_nan=False)
    criu: Path | None = None

    isolation: Isolation = Isolation.CONTAINER
    vm_emulation: bool = False
    vm_kernel: Path | None = None

    max_connections: int = Field(1024, ge=1)
    guest_allow: Destinations = ()
    caller_allow: Destinations = ()
    upstream_proxy: str | None = Field(None, repr=False)
    upstream_bypass: Entries = ()

    max_builds: int = Field(4, ge=1)
    build_timeout: int = Field(7200, ge=1)
    build_memory_mb: int = Field(4096, ge=MIN_MEMORY_MB)
    max_layer_mb: int = Field(32768, ge=64, le=4 << 20)
    build_cache_mb: int = Field(20480, ge=0)
    kept_builds: int = Field(10, ge=0)
    registry_mirrors: Entries = Field((), repr=False)
    insecure_registries: Entries = ()

    database_url: str | None = Field(None, repr=False, pattern=r"^postgres(ql)?://")
    blobs_url: str | None = None
    s3_endpoint: str | None = None
    cluster_keys: Path | None = None
    node: str | None = Field(None, pattern=r"^[a-z0-9][a-z0-9.-]{0,252}$")
    peer_host: str = "127.0.0.1"
    peer_port: int = Field(8702, ge=0, le=65535)
    kubernetes_service: str = Field("sandlot", pattern=r"^[a-z0-9-]{1,63}$")
    kubernetes_account: Path = Path("/var/run/secrets/kubernetes.io/serviceaccount")
    shared_volumes: bool = False
    lost_after: float = Field(60, ge=8, le=86400)
    shelve_after: float = Field(600, ge=0, allow_inf_nan=False)

    history_days: float = Field(30, ge=0, le=36500)
    event_days: float = Field(90, gt=0, le=36500)
    log_format: Literal["text", "json"] = "text"
    log_requests: bool = False

    debian_mirror: str | None = None
    base_image: str | None = None
    cgroup_parent: str | None = Field(None, pattern=r"^(/|(/[\w@:-][\w@:.-]*)+)$")
    agent_binary: Path | None = None

    @field_validator("*", mode="before")
    @classmethod
    def _not_mistakable(cls, value: object, info: ValidationInfo) -> object:
        """Left alone, `true` would become the number 1, and "" the current folder."""
        kind = cls.model_fields[str(info.field_name)].annotation
        if isinstance(value, bool) and kind in (int, int | None, float):
            raise PydanticCustomError("number", "Input should be a number")
        if value == "" and kind in (str, Path):
            raise PydanticCustomError("empty", "Input should not be empty")
        return value

    @field_validator("tls_key")
    @classmethod
    def _with_certificate(cls, key: Path | None, info: ValidationInfo) -> Path | None:
        if key and not info.data.get("tls_cert"):
            raise PydanticCustomError("tls", "It needs tls_cert too")
        return key

    @field_validator("data_dir")
    @classmethod
    def _absolute(cls, path: Path) -> Path:
        return path.resolve()


def load(config: Path | None, **flags: object) -> Settings:
    """Flags come first, then `SANDLOT_*` variables, then the file."""
    given = {name: value for name, value in flags.items() if value is not None}
    values = read_config(config) | EnvSettingsSource(Settings)() | given
    if unknown := sorted(values.keys() - Settings.model_fields.keys()):
        raise SetupError(
            f"the settings file has an unknown key: {unknown[0]}",
            f"The keys are {', '.join(Settings.model_fields)}.",
        )
    try:
        return Settings.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
        name = str(problem["loc"][0])
        shown = repr(problem["input"]) if Settings.model_fields[name].repr else "that"
        raise SetupError(
            f"{name} (SANDLOT_{name.upper()}) cannot be {shown}: {problem['msg']}"
        ) from error
