"""The SDK's classes, bound to one server."""

from functools import cached_property
from typing import TYPE_CHECKING, TypeVar, Unpack, cast

from sandlot._shared.config import ApiParams, merged

if TYPE_CHECKING:
    from sandlot._async import events as asynchronous_events
    from sandlot._async import history as asynchronous_history
    from sandlot._async import sandbox as asynchronous
    from sandlot._async import secret as asynchronous_secret
    from sandlot._async import teams as asynchronous_teams
    from sandlot._async import template as asynchronous_template
    from sandlot._async import volume as asynchronous_volume
    from sandlot._async import webhook as asynchronous_webhook
    from sandlot._sync import events as synchronous_events
    from sandlot._sync import history as synchronous_history
    from sandlot._sync import sandbox as synchronous
    from sandlot._sync import secret as synchronous_secret
    from sandlot._sync import teams as synchronous_teams
    from sandlot._sync import template as synchronous_template
    from sandlot._sync import volume as synchronous_volume
    from sandlot._sync import webhook as synchronous_webhook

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

    @cached_property
    def Team(self) -> "type[synchronous_teams.Team]":
        """`sandlot.Team`, for this server."""
        from sandlot._sync.teams import Team

        return self._bind(Team)

    @cached_property
    def AsyncTeam(self) -> "type[asynchronous_teams.AsyncTeam]":
        """`sandlot.AsyncTeam`, for this server."""
        from sandlot._async.teams import AsyncTeam

        return self._bind(AsyncTeam)

    @cached_property
    def ApiKey(self) -> "type[synchronous_teams.ApiKey]":
        """`sandlot.ApiKey`, for this server."""
        from sandlot._sync.teams import ApiKey

        return self._bind(ApiKey)

    @cached_property
    def AsyncApiKey(self) -> "type[asynchronous_teams.AsyncApiKey]":
        """`sandlot.AsyncApiKey`, for this server."""
        from sandlot._async.teams import AsyncApiKey

        return self._bind(AsyncApiKey)

    @cached_property
    def Events(self) -> "type[synchronous_events.Events]":
        """`sandlot.Events`, for this server."""
        from sandlot._sync.events import Events

        return self._bind(Events)

    @cached_property
    def AsyncEvents(self) -> "type[asynchronous_events.AsyncEvents]":
        """`sandlot.AsyncEvents`, for this server."""
        from sandlot._async.events import AsyncEvents

        return self._bind(AsyncEvents)

    @cached_property
    def Webhook(self) -> "type[synchronous_webhook.Webhook]":
        """`sandlot.Webhook`, for this server."""
        from sandlot._sync.webhook import Webhook

        return self._bind(Webhook)

    @cached_property
    def AsyncWebhook(self) -> "type[asynchronous_webhook.AsyncWebhook]":
        """`sandlot.AsyncWebhook`, for this server."""
        from sandlot._async.webhook import AsyncWebhook

        return self._bind(AsyncWebhook)

    @cached_property
    def History(self) -> "type[synchronous_history.History]":
        """`sandlot.History`, for this server."""
        from sandlot._sync.history import History

        return self._bind(History)

    @cached_property
    def AsyncHistory(self) -> "type[asynchronous_history.AsyncHistory]":
        """`sandlot.AsyncHistory`, for this server."""
        from sandlot._async.history import AsyncHistory

        return self._bind(AsyncHistory)


E2B = Sandlot
E2BClientParams = ApiParams
