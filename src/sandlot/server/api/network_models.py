"""The JSON of a sandbox's network, under E2B's names."""

import re
from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, model_validator

from sandlot.server.api.requests import Request
from sandlot.server.errors import InvalidArgument, Unsupported
from sandlot.server.network import ENVD_PORT, EgressPolicy, IngressPolicy, Network, SocksProxy

_HOST_MASK = re.compile(r"([\w.\[\]:-]|\$\{PORT\}){1,255}", re.ASCII)

Port = Annotated[int, Field(ge=1, le=65535)]


class ProxyTls(Request):
    enabled: bool
    serverName: str | None = None
    caCert: str | None = Field(None, max_length=64 << 10)


class EgressProxy(Request):
    address: str = Field(max_length=260)
    username: str | None = None
    password: str | None = None
    tls: ProxyTls | None = None

    def wanted(self) -> SocksProxy:
        tls = self.tls or ProxyTls(enabled=False)
        if not tls.enabled and (tls.serverName or tls.caCert):
            raise InvalidArgument("egressProxy's tls takes other fields only when it is enabled")
        return SocksProxy(
            self.address, self.username, self.password, tls.enabled, tls.serverName, tls.caCert
        )


class Transform(Request):
    headers: dict[str, str] | None = None


class Rule(Request):
    transform: Transform | None = None


class _Egress(Request):
    allowOut: list[str] | None = None
    denyOut: list[str] | None = None
    rules: dict[str, Annotated[list[Rule], Field(max_length=1)]] | None = None
    dnsServers: list[str] | None = None
    egressProxy: EgressProxy | None = None

    @model_validator(mode="after")
    def _refuse_unknown_switches(self) -> Self:
        """Here false asks for something: to ignore it would leave the sandbox open."""
        for name, value in (self.model_extra or {}).items():
            if value is False:
                raise Unsupported(f"{name[:100]} cannot be honoured: it is not an option here")
        return self

    def egress(self) -> EgressPolicy:
        if len({*map(str.lower, self.rules or ())}) < len(self.rules or ()):
            raise InvalidArgument("rules: a domain is given twice")
        return EgressPolicy(
            allow=tuple(self.allowOut or ()),
            deny=tuple(self.denyOut or ()),
            rules={
                domain.lower(): (rule.transform and rule.transform.headers) or {}
                for domain, rules in (self.rules or {}).items()
                for rule in rules
            },
            dns_servers=None if self.dnsServers is None else tuple(self.dnsServers),
            proxy=self.egressProxy.wanted() if self.egressProxy else None,
        )


class NetworkUpdate(_Egress):
    """Replaces the whole egress policy."""

    allow_internet_access: bool | None = None


class NewNetwork(_Egress):
    allowPublicTraffic: bool | None = None
    exposeLocalhostPorts: bool | None = None
    maskRequestHost: str | None = None
    httpsPorts: list[Port] | None = Field(None, max_length=128)

    def wanted(self) -> Network:
        if self.maskRequestHost and not _HOST_MASK.fullmatch(self.maskRequestHost):
            raise InvalidArgument("maskRequestHost must be a host, which may hold ${PORT}")
        if ENVD_PORT in (self.httpsPorts or ()):
            raise InvalidArgument(f"httpsPorts cannot hold {ENVD_PORT}, where commands are served")
        ingress = IngressPolicy(
            public=self.allowPublicTraffic is not False,
            localhost=self.exposeLocalhostPorts is not False,
            host_mask=self.maskRequestHost or None,
            https_ports=tuple(self.httpsPorts or ()),
        )
        return Network(self.egress(), ingress)


def _described_proxy(proxy: SocksProxy) -> dict[str, Any]:
    tls = _present({"enabled": True, "serverName": proxy.server_name}) if proxy.tls else None
    return _present({"address": proxy.address, "username": proxy.username, "tls": tls})


def described(network: Network) -> dict[str, Any]:
    """Without the proxy's password."""
    egress, ingress = network.egress, network.ingress
    rules = {name: [{"transform": {"headers": each}}] for name, each in egress.rules.items()}
    return _present(
        {
            "allowOut": egress.allow or None,
            "denyOut": egress.deny or None,
            "rules": rules or None,
            "dnsServers": egress.dns_servers,
            "egressProxy": egress.proxy and _described_proxy(egress.proxy),
            "allowPublicTraffic": ingress.public,
            "exposeLocalhostPorts": ingress.localhost,
            "maskRequestHost": ingress.host_mask,
            "httpsPorts": ingress.https_ports or None,
        }
    )


def _present(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


class EgressEntry(BaseModel):
    timestamp: datetime
    protocol: str = Field(description="tcp, udp, or dns for a lookup that gave no answer.")
    name: str | None
    address: str | None
    port: int | None
    verdict: Literal["allowed", "denied", "failed"]
    reason: str | None
    bytesSent: int
    bytesReceived: int
    open: bool
