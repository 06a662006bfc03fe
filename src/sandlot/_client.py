"""The SDK's classes, bound to one server."""

from functools import cached_property
from typing import TYPE_CHECKING, TypeVar, Unpack, cast

from sandlot._shared.config import ApiParams, merged

if TYPE_CHECKING:
    from sandlot._async import sandbox as asynchronous
    from sandlot._async import secret as asynchronous_secret
    from sandlot._async import template as asynchronous_template
    from sandlot._async import volume as asynchronous_volume
    from sandlot._sync import sandbox as synchronous
    from sandlot._sync import secret as synchronous_secret
    from sandlot._sync import template as synchronous_template
    from sandlot._sync import volume as synchronous_volume

T = TypeVar("T")


class Sandlot:
    """Binds a server and options, so that one process can use several servers.

    ```python
    team = Sandlot(api_url="https://sandlot.example.com", api_key=key)
    with team.Sandbox.create() as sandbox:
        ...
    ```

    It holds no connection, and needs no closing. A call's own options override these.
    """

    def __init__(self, **opts: Unpack[ApiParams]) -> None:
        self._options = merged({}, opts)

    def _bind(self, kind: type[T]) -> type[T]:
        return cast(type[T], type(kind.__name__, (kind,), {"_bound": self._options}))

    @cached_property
    def Sandbox(self) -> "type[synchronous.Sandbox]":
        """`sandlot.Sandbox`, for this server."""
        from sandlot._sync.sandbox import Sandbox

        return self._bind(Sandbox)

    @cached_property
    def AsyncSandbox(self) -> "type[asynchronous.AsyncSandbox]":
        """`sandlot.AsyncSandbox`, for this server."""
        from sandlot._async.sandbox import AsyncSandbox

        return self._bind(AsyncSandbox)

    @cached_property
    def Secret(self) -> "type[synchronous_secret.Secret]":
        """`sandlot.Secret`, for this server."""
        from sandlot._sync.secret import Secret

        return self._bind(Secret)

    @cached_property
    def AsyncSecret(self) -> "type[asynchronous_secret.AsyncSecret]":
        """`sandlot.AsyncSecret`, for this server."""
        from sandlot._async.secret import AsyncSecret

        return self._bind(AsyncSecret)

    @cached_property
    def Template(self) -> "type[synchronous_template.Template]":
        """`sandlot.Template`, for this server."""
        from sandlot._sync.template import Template

        return self._bind(Template)

    @cached_property
    def AsyncTemplate(self) -> "type[asynchronous_template.AsyncTemplate]":
        """`sandlot.AsyncTemplate`, for this server."""
        from sandlot._async.template import AsyncTemplate

        return self._bind(AsyncTemplate)

    @cached_property
    def Volume(self) -> "type[synchronous_volume.Volume]":
        """`sandlot.Volume`, for this server."""
        from sandlot._sync.volume import Volume

        return self._bind(Volume)

    @cached_property
    def AsyncVolume(self) -> "type[asynchronous_volume.AsyncVolume]":
        """`sandlot.AsyncVolume`, for this server."""
        from sandlot._async.volume import AsyncVolume

        return self._bind(AsyncVolume)


E2B = Sandlot
E2BClientParams = ApiParams
