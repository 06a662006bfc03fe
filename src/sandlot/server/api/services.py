"""All that the routes call on."""

import asyncio
from dataclasses import dataclass

from sandlot.server.builds.housekeeping import Housekeeping
from sandlot.server.builds.queue import Builds
from sandlot.server.cluster.member import Member
from sandlot.server.events.archive import Archive
from sandlot.server.events.feed import Feed
from sandlot.server.events.webhooks import Webhooks
from sandlot.server.folder import DataFolder
from sandlot.server.proxy.ports import Ports
from sandlot.server.proxy.site import Site
from sandlot.server.sandboxes.branching import Branching
from sandlot.server.sandboxes.controls import Controls
from sandlot.server.sandboxes.fleet import Fleet
from sandlot.server.sandboxes.quotas import Quotas
from sandlot.server.secrets import Secrets
from sandlot.server.teams.keys import Keys
from sandlot.server.teams.tokens import Tokens
from sandlot.server.templates.catalogue import Templates
from sandlot.server.volumes import Volumes


@dataclass(frozen=True, slots=True)
class Services:
    folder: DataFolder
    fleet: Fleet
    controls: Controls
    branching: Branching
    templates: Templates
    builds: Builds
    housekeeping: Housekeeping
    secrets: Secrets
    volumes: Volumes
    keys: Keys
    tokens: Tokens
    site: Site
    ports: Ports
    quotas: Quotas
    feed: Feed
    webhooks: Webhooks
    archive: Archive
    member: Member | None  # of a cluster
    stopping: asyncio.Event  # set once the server, and not their clients, is what ends calls
