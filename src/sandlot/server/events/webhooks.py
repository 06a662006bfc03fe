"""Posts events to teams' URLs: in order, at least once, and signed as Standard Webhooks says."""

import asyncio
import base64
import contextvars
import hmac
import json
import logging
import secrets
from contextlib import suppress
from dataclasses import dataclass, field

from sandlot._shared.http import basic
from sandlot.server.errors import IdempotencyMismatch, InvalidArgument, NotFound, SandlotError
from sandlot.server.events.feed import Feed, described, expand
from sandlot.server.images.urls import Url
from sandlot.server.images.web import Web
from sandlot.server.model import SECOND, now
from sandlot.server.records import Event, EventFilter, EventType, Notice, Webhook
from sandlot.server.sealing import Sealer
from sandlot.server.store import Store
from sandlot.server.store import webhooks as rows
from sandlot.server.teams.tokens import Tokens

MAX_WEBHOOKS = 20  # of a team
_ANSWER_SECONDS = 15
_FIRST_RETRY, _LONGEST_RETRY = 1, 300
_GIVE_UP = 24 * 3600 * SECOND

log = logging.getLogger(__name__)


@dataclass(slots=True)
class Subscription:
    webhook: Webhook
    url: Url | None  # None if it was sealed with another master key
    delivered_at: int | None = None
    failing_since: int | None = None
    error: str | None = None
    task: asyncio.Task[None] | None = field(default=None, repr=False)


class Webhooks:
    """The methods that change something must not be cancelled."""

    def __init__(self, store: Store, feed: Feed, web: Web, sealer: Sealer, tokens: Tokens) -> None:
        self._store = store
        self._feed = feed
        self._web = web
        self._sealer = sealer
        self._tokens = tokens
        self._changing = store.lock("webhooks")
        self._all = {each.id: self._opened(each) for each in store.run_now(rows.load)}
        self._delivering = not store.shared
        feed.on_event.append(self._notice)
        store.follow("webhooks", lambda connection, _: rows.load(connection), self._replace_all)

    def _replace_all(self, stored: list[Webhook], _changed: object) -> None:
        before = self._all
        self._all = {each.id: before.get(each.id) or self._opened(each) for each in stored}
        for gone in (each for key, each in before.items() if key not in self._all):
            if gone.task:
                gone.task.cancel()
        self.start()

    async def deliver(self, wanted: bool) -> None:
        """In a cluster one node does, and goes on from where the last had got to."""
        if wanted != self._delivering:
            stored = await self._store.run(rows.load) if wanted else None
            self.stop()
            self._delivering = wanted
            if stored is not None:
                self._all = {}
                self._replace_all(stored, None)

    def _notice(self, event: Notice) -> None:
        """Revoking a key deletes rows too. This comes before the transaction's caller goes on."""
        if event.type == EventType.WEBHOOK_DELETED:
            gone = self._all.pop(event.subject, None)
            if gone and gone.task:
                gone.task.cancel()

    def _opened(self, webhook: Webhook) -> Subscription:
        try:
            url = self._sealer.open(webhook.sealed_url, f"webhook {webhook.id}")
        except SandlotError as error:
            return Subscription(webhook, None, failing_since=now(), error=str(error))
        return Subscription(webhook, Url.parse(url.decode()))

    def start(self) -> None:
        for each in self._all.values():
            if self._delivering and each.url and not each.task:
                following = self._follow(each, each.url)
                each.task = asyncio.create_task(following, context=contextvars.Context())

    def stop(self) -> None:
        for each in self._all.values():
            if each.task:
                each.task.cancel()

    def of_team(self, team_id: str | None) -> list[Subscription]:
        """Of all teams for None. Oldest first."""
        return [each for each in self._all.values() if team_id in (None, each.webhook.team_id)]

    def _key(self, webhook: Webhook) -> bytes:
        return bytes.fromhex(self._tokens.derive("webhook", webhook.id))

    def secret(self, webhook: Webhook) -> str:
        return f"whsec_{base64.b64encode(self._key(webhook)).decode()}"

    async def create(
        self, team_id: str, address: str, types: list[str], all_teams: bool, key: str | None
    ) -> Subscription:
        url, patterns = Url.parse(address), tuple(dict.fromkeys(types))
        expand(patterns)
        await self._web.check(url)
        async with self._changing:
            others = self.of_team(team_id)
            for other in others:
                if key and (made := other.webhook).idempotency_key == key:
                    if (other.url, made.types, made.all_teams) == (url, patterns, all_teams):
                        return other
                    raise IdempotencyMismatch(
                        f"the idempotency key {key} was used for a different request"
                    )
            if len(others) >= MAX_WEBHOOKS:
                raise InvalidArgument(f"a team can have at most {MAX_WEBHOOKS} webhooks")
            webhook_id = f"hook_{secrets.token_hex(10)}"
            sealed = self._sealer.seal(address.encode(errors="replace"), f"webhook {webhook_id}")
            webhook = Webhook(webhook_id, team_id, sealed, patterns, all_teams, now(), 0, key)
            webhook = await self._store.run_durably(rows.insert, webhook, url.origin)
            self._all[webhook_id] = subscription = Subscription(webhook, url)
            # Its key's revocation may have been noticed while this was waiting for its turn.
            if not await self._store.run(rows.exists, webhook_id):
                self._all.pop(webhook_id, None)
            self.start()
            return subscription

    def get(self, team_id: str, webhook_id: str) -> Subscription:
        if (found := self._all.get(webhook_id)) and found.webhook.team_id == team_id:
            return found
        raise NotFound(f"webhook {webhook_id[:100]!r} was not found")

    async def delete(self, team_id: str, webhook_id: str) -> None:
        async with self._changing:
            await self._store.run_durably(rows.delete, self.get(team_id, webhook_id).webhook)

    async def _follow(self, subscription: Subscription, url: Url) -> None:
        webhook, cursor = subscription.webhook, subscription.webhook.cursor
        wanted = EventFilter(None if webhook.all_teams else webhook.team_id, expand(webhook.types))
        while True:
            try:
                events, following = await self._feed.after(wanted, cursor, 100, 3600)
            except SandlotError:  # the database's failure is in the log already
                await asyncio.sleep(_FIRST_RETRY)
                continue
            for event in events:
                await self._deliver(subscription, url, event)
                with suppress(SandlotError):  # at worst it is sent again after a restart
                    await self._store.run(rows.advance, webhook.id, event.id)
            cursor = following

    async def _deliver(self, subscription: Subscription, url: Url, event: Event) -> None:
        webhook, wait = subscription.webhook, _FIRST_RETRY
        while error := await self._post(webhook, url, event):
            if not subscription.failing_since:
                log.warning("webhook %s is failing: %s", webhook.id, error)
            subscription.failing_since = subscription.failing_since or now()
            subscription.error = error
            if now() > event.time + _GIVE_UP:
                return
            await asyncio.sleep(wait)
            wait = min(wait * 2, _LONGEST_RETRY)
        subscription.delivered_at = now()
        subscription.failing_since = subscription.error = None

    async def _post(self, webhook: Webhook, url: Url, event: Event) -> str | None:
        """Returns why it failed."""
        body = json.dumps(described(event), separators=(",", ":")).encode()
        message_id, time = f"evt_{self._tokens.mark}_{event.id}", str(now() // SECOND)
        proof = hmac.digest(self._key(webhook), f"{message_id}.{time}.".encode() + body, "sha256")
        headers = {
            "content-type": "application/json",
            "webhook-id": message_id,
            "webhook-timestamp": time,
            "webhook-signature": f"v1,{base64.b64encode(proof).decode()}",
            **({"authorization": basic(*url.login)} if url.login else {}),
        }
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                async with self._web.open(url, headers, post=body) as response:
                    status = response.status
        except TimeoutError:
            return f"{url.authority} did not answer within {_ANSWER_SECONDS} s"
        except (SandlotError, OSError) as error:
            return str(error)
        return None if 200 <= status < 300 else f"{url.authority} answered with status {status}"
