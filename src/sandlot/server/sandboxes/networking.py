"""Gives each sandbox its network, and keeps that in step with its row."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, closing
from functools import partial

from pydantic import TypeAdapter

from sandlot.server.egress.gateway import Egress, Gateway
from sandlot.server.egress.log import Log
from sandlot.server.egress.policy import Policy
from sandlot.server.errors import InvalidArgument, Unavailable
from sandlot.server.model import SandboxRecord
from sandlot.server.network import EgressPolicy, IngressPolicy, Network, Uplink
from sandlot.server.runtime import Machine
from sandlot.server.sandboxes.sandbox import Sandbox
from sandlot.server.sealing import Sealer
from sandlot.server.tasks import uncancelled

_JSON = TypeAdapter(Network)
_DEFAULT = Network()


class Networking:
    def __init__(
        self, egress: Egress, sealer: Sealer, reveal: Callable[[str, str], Awaitable[bytes | None]]
    ) -> None:
        """`reveal` takes a team's id and a placeholder."""
        self._egress = egress
        self._sealer = sealer
        self._reveal = reveal

    def policy(self, wanted: EgressPolicy, internet: bool | None) -> Policy:
        """Raises InvalidArgument."""
        return self._egress.policy(wanted, internet is not False)

    def seal(self, sandbox_id: str, network: Network) -> bytes | None:
        """Rules and a proxy can hold credentials."""
        if network == _DEFAULT:
            return None
        try:
            return self._sealer.seal(_JSON.dump_json(network), _place(sandbox_id))
        except ValueError:
            raise InvalidArgument("the network's settings are not valid Unicode") from None

    async def uplink(self, machine: Machine, policy: Policy) -> Uplink:
        try:
            return await machine.uplink(policy.screen)
        except OSError as error:
            raise Unavailable(f"the host could not set up a sandbox's network: {error}") from error

    @asynccontextmanager
    async def lent(self, machine: Machine, policy: Policy, team_id: str) -> AsyncIterator[Log]:
        """A way out for a machine that is no sandbox yet. Its connections end with the block."""
        uplink, log = await uncancelled(self.uplink(machine, policy)), Log()
        reveal = partial(self._reveal, team_id)
        with closing(Gateway(self._egress, uplink, policy, reveal, (), log)):
            yield log

    def connect(self, sandbox: Sandbox, policy: Policy, uplink: Uplink) -> None:
        if sandbox.end_reason is None:
            reveal, variables = partial(self._reveal, sandbox.team_id), sandbox.record.env.values()
            sandbox.gateway = Gateway(
                self._egress, uplink, policy, reveal, variables, sandbox.egress_log
            )

    def _stored(self, record: SandboxRecord) -> Network:
        if record.sealed_network is None:
            return _DEFAULT
        return _JSON.validate_json(self._sealer.open(record.sealed_network, _place(record.id)))

    def load(self, sandbox: Sandbox) -> Policy:
        """From its row. A network that this server cannot honour is closed, both ways."""
        network = Network(ingress=IngressPolicy(public=False))
        try:
            network = self._stored(sandbox.record)
            policy = self.policy(network.egress, sandbox.record.allow_internet)
        except (InvalidArgument, Unavailable) as error:
            sandbox.log(
                "error", f"its internet access is off until its network is set again: {error}"
            )
            policy = self.policy(EgressPolicy(), internet=False)
        sandbox.network = network
        return policy

    async def attach(self, sandbox: Sandbox, policy: Policy) -> None:
        try:
            self.connect(sandbox, policy, await sandbox.machine.uplink(policy.screen))
        except OSError as error:
            sandbox.log("error", f"the host could not give it back its network: {error}")


def _place(sandbox_id: str) -> str:
    return f"the network of sandbox {sandbox_id}"
