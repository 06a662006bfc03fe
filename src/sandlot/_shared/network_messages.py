"""Network options in the control plane's JSON.

Shapes are checked here, under the caller's names, and meanings by the server. No error quotes a
value, which may be a credential.
"""

from collections.abc import Collection, Coroutine, Iterable, Mapping
from typing import Any, TypeVar, cast

from sandlot._shared import network as types
from sandlot.exceptions import InvalidArgumentException

T = TypeVar("T")

_WIRE_NAMES = {
    "allow_out": "allowOut",
    "deny_out": "denyOut",
    "rules": "rules",
    "egress_proxy": "egressProxy",
    "dns_servers": "dnsServers",
    "allow_public_traffic": "allowPublicTraffic",
    "expose_localhost_ports": "exposeLocalhostPorts",
    "mask_request_host": "maskRequestHost",
    "https_ports": "httpsPorts",
}
_TLS_NAMES = {"server_name": "serverName", "ca_cert": "caCert"}


def _wrong(where: str, wanted: str, value: object) -> InvalidArgumentException:
    if isinstance(value, Coroutine):
        value.close()  # or Python would warn that it was never awaited
        return InvalidArgumentException(
            f"{where} must be {wanted}, or a callable that is not async"
        )
    return InvalidArgumentException(f"{where} must be {wanted}, not {type(value).__name__}")


def _one(value: object, kind: type[T], where: str) -> T:
    if not isinstance(value, kind) or (kind is int and isinstance(value, bool)):
        raise _wrong(where, f"of type {kind.__name__}", value)
    return value


def _list(value: object, kind: type[T], where: str) -> list[T]:
    if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
        raise _wrong(where, "a list", value)
    return [_one(each, kind, f"each of {where}") for each in value]


def _dict(value: object, where: str) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise _wrong(where, "a dict", value)
    return {_one(key, str, f"each key of {where}"): each for key, each in value.items()}


def _options(value: object, known: Collection[str], where: str) -> dict[str, Any]:
    """None stands for an option that is left out."""
    given = _dict(value, where)
    if unknown := given.keys() - known:
        raise InvalidArgumentException(
            f"{where} has no option {min(unknown)!r}: it takes {', '.join(known)}"
        )
    return {name: each for name, each in given.items() if each is not None}


def _rule(rule: object, where: str) -> dict[str, object]:
    transform = _options(rule, ["transform"], where).get("transform", {})
    if callable(transform):
        transform = transform(types.SandboxNetworkTransformContext())
    headers = _options(transform, ["headers"], f"{where}.transform").get("headers", {})
    for name, value in (headers := _dict(headers, f"{where}.transform.headers")).items():
        _one(value, str, f"the header {name!r} in {where}")
    return {"transform": {"headers": headers}}


def _proxy(proxy: object, where: str) -> dict[str, object]:
    given = _options(proxy, types.SandboxEgressProxyOpts.__annotations__, where)
    tls = given.pop("tls", False)
    fields: dict[str, object] = {
        name: _one(value, str, f"{where}.{name}")
        for name, value in ({"address": None} | given).items()
    }
    if tls is not False:
        chosen = _options({} if tls is True else tls, _TLS_NAMES, f"{where}.tls")
        fields["tls"] = {"enabled": True} | {
            _TLS_NAMES[name]: _one(value, str, f"{where}.tls.{name}")
            for name, value in chosen.items()
        }
    return fields


def _fields(network: object, known: Collection[str]) -> dict[str, object]:
    given = _options(network, known, "network")
    rules = _dict(given.get("rules", {}), "network.rules")

    def field(name: str, value: Any) -> object:
        where = f"network.{name}"
        match name:
            case "allow_out" | "deny_out" if callable(value):
                context = types.SandboxNetworkSelectorContext(types.ALL_TRAFFIC, rules)
                return _list(value(context), str, where)
            case "allow_out" | "deny_out" | "dns_servers":
                return _list(value, str, where)
            case "https_ports":
                return _list(value, int, where)
            case "rules":
                places = {host: f"{where}[{host!r}]" for host in rules}
                return {
                    host: [_rule(each, place) for each in _list(rules[host], object, place)]
                    for host, place in places.items()
                }
            case "egress_proxy":
                return _proxy(value, where)
            case "mask_request_host":
                return _one(value, str, where)
        return _one(value, bool, where)

    return {_WIRE_NAMES.get(name, name): field(name, value) for name, value in given.items()}


def for_create(network: types.SandboxNetworkOpts | None) -> dict[str, object] | None:
    return None if network is None else _fields(network, _WIRE_NAMES)


def for_update(network: types.SandboxNetworkUpdate) -> dict[str, object]:
    return _fields(network, types.SandboxNetworkUpdate.__annotations__)


def _renamed(data: Mapping[str, Any], names: Mapping[str, str]) -> dict[str, Any]:
    return {ours: data[wire] for ours, wire in names.items() if wire in data}


def parse(data: Mapping[str, Any]) -> types.SandboxNetworkInfo:
    info = _renamed(data, _WIRE_NAMES)
    if "tls" in (proxy := info.get("egress_proxy", {})):
        proxy["tls"] = _renamed(proxy["tls"], _TLS_NAMES)
    return cast(types.SandboxNetworkInfo, info)
