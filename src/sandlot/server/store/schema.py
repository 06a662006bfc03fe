"""The tables as they are now. A change here needs a migration; a test compares the two."""

import sqlalchemy as sa

metadata = sa.MetaData()
_SERIAL = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def storable(text: str) -> str:
    """Of what a guest has said. PostgreSQL's text cannot hold a NUL."""
    return text.replace("\0", "\ufffd")


def _where_set(column: str) -> sa.Index:
    some = sa.text(f"{column} IS NOT NULL")
    return sa.Index(f"sandboxes_by_{column}", column, sqlite_where=some, postgresql_where=some)


teams = sa.Table(
    "teams",
    metadata,
    sa.Column("id", sa.String, primary_key=True),
    sa.Column("name", sa.String, nullable=False, unique=True),
    sa.Column("created_at", sa.BigInteger, nullable=False),
    sa.Column("limits", sa.JSON),
    sa.Column("transcripts", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Column("isolation", sa.String, nullable=False, server_default="container"),
)

api_keys = sa.Table(
    "api_keys",
    metadata,
    sa.Column("id", sa.String, primary_key=True),
    sa.Column("team_id", sa.ForeignKey("teams.id"), nullable=False),
    sa.Column("digest", sa.String, nullable=False, unique=True),
    sa.Column("created_at", sa.BigInteger, nullable=False),
    sa.Column("name", sa.String, nullable=False, server_default=""),
    sa.Column("admin", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Column("ending", sa.String, nullable=False, server_default=""),
    sa.Column("used_at", sa.BigInteger),
)

templates = sa.Table(
    "templates",
    metadata,
    sa.Column("id", sa.String, primary_key=True),
    sa.Column("name", sa.String, nullable=False),
    sa.Column("created_at", sa.BigInteger, nullable=False),
    sa.Column("team_id", sa.String),
    sa.Column("public", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Column("spawn_count", sa.BigInteger, nullable=False, server_default="0"),
    sa.Column("last_spawned_at", sa.BigInteger),
    sa.Column("live_name", sa.String),  # with its team's; null once it is deleted
    sa.Index("templates_by_name", "live_name", unique=True),
)

builds = sa.Table(
    "builds",
    metadata,
    sa.Column("id", sa.String, primary_key=True),
    sa.Column("template_id", sa.ForeignKey("templates.id"), nullable=False),
    sa.Column("layers", sa.JSON, nullable=False),
    sa.Column("env", sa.JSON, nullable=False),
    sa.Column("default_user", sa.String, nullable=False),
    sa.Column("workdir", sa.String),
    sa.Column("created_at", sa.BigInteger, nullable=False),
    sa.Column("updated_at", sa.BigInteger),
    sa.Column("status", sa.String, nullable=False, server_default="ready"),
    sa.Column("shape", sa.JSON),
    sa.Column("authorities", sa.JSON),
    sa.Column("service", sa.JSON),
    sa.Column("saved", sa.JSON),
    sa.Column("tags", sa.JSON),
    sa.Column("failure", sa.JSON),
    sa.Column("node", sa.String),  # on which it ran
    sa.Column("sizes", sa.JSON),
    sa.Column("idempotency_key", sa.String),
)

tags = sa.Table(
    "tags",
    metadata,
    sa.Column("template_id", sa.ForeignKey("templates.id"), primary_key=True),
    sa.Column("name", sa.String, primary_key=True),
    sa.Column("build_id", sa.ForeignKey("builds.id"), nullable=False),
    sa.Column("created_at", sa.BigInteger, nullable=False),
)

build_logs = sa.Table(
    "build_logs",
    metadata,
    sa.Column("build_id", sa.ForeignKey("builds.id", ondelete="CASCADE"), primary_key=True),
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("time", sa.BigInteger, nullable=False),
    sa.Column("level", sa.String, nullable=False),
    sa.Column("kind", sa.String, nullable=False),
    sa.Column("step", sa.String, nullable=False),
    sa.Column("message", sa.String, nullable=False),
)

build_cache = sa.Table(
    "build_cache",
    metadata,
    sa.Column("key", sa.String, primary_key=True),
    sa.Column("team_id", sa.String),
    sa.Column("blob", sa.String),
    sa.Column("value", sa.JSON),
    sa.Column("used_at", sa.BigInteger, nullable=False),
)

sandboxes = sa.Table(
    "sandboxes",
    metadata,
    sa.Column("id", sa.String, primary_key=True),
    sa.Column("team_id", sa.ForeignKey("teams.id"), nullable=False),
    sa.Column("node", sa.String, nullable=False),
    sa.Column("generation", sa.Integer, nullable=False),
    sa.Column("state", sa.String, nullable=False),
    sa.Column("build_id", sa.ForeignKey("builds.id"), nullable=False),
    sa.Column("agent", sa.String, nullable=False),
    sa.Column("cpus", sa.Integer, nullable=False),
    sa.Column("memory_mb", sa.Integer, nullable=False),
    sa.Column("disk_mb", sa.Integer, nullable=False),
    sa.Column("started_at", sa.BigInteger, nullable=False),
    sa.Column("end_at", sa.BigInteger, nullable=False),
    sa.Column("env", sa.JSON, nullable=False),
    sa.Column("allow_internet", sa.Boolean),
    sa.Column("idempotency_key", sa.String),
    sa.Column("request_digest", sa.String),
    sa.Column("end_reason", sa.String),
    sa.Column("network", sa.LargeBinary),
    sa.Column("trust", sa.String),
    sa.Column("timeout", sa.BigInteger),
    sa.Column("lifecycle", sa.JSON),
    sa.Column("rest", sa.String),
    sa.Column("mounts", sa.JSON),
    sa.Column("alias_id", sa.String),
    sa.Column("alias_name", sa.String),
    sa.Column("tally", sa.JSON),
    sa.Column("transcript", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Column("isolation", sa.String, nullable=False, server_default="container"),
    sa.Column("archive", sa.String),
    sa.Column("expires_at", sa.BigInteger),  # only while no node has it
    sa.Column("resume_until", sa.BigInteger),
    sa.Index("sandboxes_by_age", "team_id", "started_at", "id"),
    sa.Index("sandboxes_by_node", "node"),
    sa.Index("sandboxes_by_build", "build_id"),
    *map(_where_set, ("expires_at", "resume_until")),
    sa.Index("sandboxes_by_start", "team_id", "state", "started_at", "id"),
    sa.Index("sandboxes_by_end", "state", "end_at"),
    sa.Index("sandboxes_by_idempotency_key", "team_id", "idempotency_key", unique=True),
)

sandbox_metadata = sa.Table(
    "sandbox_metadata",
    metadata,
    sa.Column("sandbox_id", sa.ForeignKey("sandboxes.id", ondelete="CASCADE"), primary_key=True),
    sa.Column("key", sa.String, primary_key=True),
    sa.Column("value", sa.String, nullable=False),
)

sandbox_logs = sa.Table(
    "sandbox_logs",
    metadata,
    sa.Column("id", _SERIAL, primary_key=True),
    sa.Column("sandbox_id", sa.ForeignKey("sandboxes.id", ondelete="CASCADE"), nullable=False),
    sa.Column("time", sa.BigInteger, nullable=False),
    sa.Column("level", sa.String, nullable=False),
    sa.Column("message", sa.String, nullable=False),
    sa.Index("sandbox_logs_by_sandbox", "sandbox_id", "id"),
)

secrets = sa.Table(
    "secrets",
    metadata,
    sa.Column("id", sa.String, primary_key=True),
    sa.Column("team_id", sa.ForeignKey("teams.id"), nullable=False),
    sa.Column("name", sa.String, nullable=False),
    sa.Column("version", sa.Integer, nullable=False),
    sa.Column("sealed", sa.LargeBinary, nullable=False),
    sa.Column("metadata", sa.JSON, nullable=False),
    sa.Column("randomized", sa.Boolean, nullable=False),
    sa.Column("created_at", sa.BigInteger, nullable=False),
    sa.Column("updated_at", sa.BigInteger, nullable=False),
    sa.Column("recent_keys", sa.JSON, nullable=False),
    sa.Index("secrets_by_name", "team_id", "name", unique=True),
)

volumes = sa.Table(
    "volumes",
    metadata,
    sa.Column("id", sa.String, primary_key=True),
    sa.Column("team_id", sa.ForeignKey("teams.id"), nullable=False),
    sa.Column("name", sa.String, nullable=False),
    sa.Column("size_mb", sa.Integer, nullable=False),
    sa.Column("created_at", sa.BigInteger, nullable=False),
    sa.Column("idempotency_key", sa.String),
    sa.Column("archive", sa.String),  # of an image that was imported, until it is first used
    sa.Column("node", sa.String),  # that alone may mount it
    sa.Column("seized", sa.Boolean, nullable=False, server_default=sa.false()),  # from a lost node
    sa.Index("volumes_by_name", "team_id", "name", unique=True),
)

snapshots = sa.Table(
    "snapshots",
    metadata,
    sa.Column("id", sa.String, primary_key=True),
    sa.Column("team_id", sa.ForeignKey("teams.id"), nullable=False),
    sa.Column("name", sa.String),
    sa.Column("sandbox_id", sa.String, nullable=False),
    sa.Column("build_id", sa.ForeignKey("builds.id"), nullable=False),
    sa.Column("agent", sa.String, nullable=False),
    sa.Column("trust", sa.String),
    sa.Column("disk_mb", sa.Integer, nullable=False),
    sa.Column("cpus", sa.Integer, nullable=False),
    sa.Column("memory_mb", sa.Integer, nullable=False),
    sa.Column("env", sa.JSON, nullable=False),
    sa.Column("mounts", sa.JSON, nullable=False),
    sa.Column("memory", sa.Boolean, nullable=False),
    sa.Column("bytes", sa.BigInteger, nullable=False),
    sa.Column("created_at", sa.BigInteger, nullable=False),
    sa.Column("idempotency_key", sa.String),
    sa.Column("isolation", sa.String, nullable=False, server_default="container"),
    sa.Column("archive", sa.String),
    sa.Index("snapshots_by_name", "team_id", "name", unique=True),
)

events = sa.Table(
    "events",
    metadata,
    sa.Column("id", _SERIAL, primary_key=True),
    sa.Column("time", sa.BigInteger, nullable=False),
    sa.Column("type", sa.String, nullable=False),
    sa.Column("team_id", sa.String),
    sa.Column("subject", sa.String, nullable=False),
    sa.Column("key_id", sa.String),
    sa.Column("request_id", sa.String),
    sa.Column("data", sa.JSON, nullable=False),
    sa.Index("events_by_team", "team_id", "id"),
    sa.Index("events_by_subject", "subject", "id"),
    sa.Index("events_by_time", "time"),
    sqlite_autoincrement=True,  # cursors outlive the rows, so no id may come twice
)

webhooks = sa.Table(
    "webhooks",
    metadata,
    sa.Column("id", sa.String, primary_key=True),
    sa.Column("team_id", sa.ForeignKey("teams.id"), nullable=False),
    sa.Column("sealed_url", sa.LargeBinary, nullable=False),
    sa.Column("types", sa.JSON, nullable=False),
    sa.Column("all_teams", sa.Boolean, nullable=False),
    sa.Column("created_at", sa.BigInteger, nullable=False),
    sa.Column("cursor", sa.BigInteger, nullable=False),
    sa.Column("idempotency_key", sa.String),
    sa.Column("key_id", sa.String),
)

history = sa.Table(
    "history",
    metadata,
    sa.Column("id", sa.String, primary_key=True),
    sa.Column("team_id", sa.String, nullable=False),
    sa.Column("template_id", sa.String, nullable=False),
    sa.Column("template_name", sa.String, nullable=False),
    sa.Column("build_id", sa.String, nullable=False),
    sa.Column("cpus", sa.Integer, nullable=False),
    sa.Column("memory_mb", sa.Integer, nullable=False),
    sa.Column("started_at", sa.BigInteger, nullable=False),
    sa.Column("ended_at", sa.BigInteger, nullable=False),
    sa.Column("kind", sa.String, nullable=False),
    sa.Column("reason", sa.String, nullable=False),
    sa.Column("run_time", sa.BigInteger, nullable=False),
    sa.Column("cpu_ns", sa.BigInteger, nullable=False),
    sa.Column("peak_memory", sa.BigInteger, nullable=False),
    sa.Column("transcript", sa.Boolean, nullable=False),
    sa.Index("history_by_end", "team_id", "ended_at", "id"),
)

history_metadata = sa.Table(
    "history_metadata",
    metadata,
    sa.Column("sandbox_id", sa.ForeignKey("history.id", ondelete="CASCADE"), primary_key=True),
    sa.Column("key", sa.String, primary_key=True),
    sa.Column("value", sa.String, nullable=False),
)

transcripts = sa.Table(
    "transcripts",
    metadata,
    sa.Column("id", _SERIAL, primary_key=True),
    sa.Column("sandbox_id", sa.String, nullable=False),  # in `sandboxes`, and later in `history`
    sa.Column("time", sa.BigInteger, nullable=False),
    sa.Column("kind", sa.String, nullable=False),
    sa.Column("call", sa.String),  # by which a repeated request is known
    sa.Column("data", sa.JSON, nullable=False),
    sa.Index("transcripts_by_sandbox", "sandbox_id", "kind", "call"),
)

# The rest are used in a cluster alone.

nodes = sa.Table(
    "nodes",
    metadata,
    sa.Column("name", sa.String, primary_key=True),
    sa.Column("seen_at", sa.BigInteger, nullable=False),  # by the database's clock
    sa.Column("report", sa.JSON, nullable=False),
)

commits = sa.Table(
    "commits",
    metadata,
    sa.Column("node", sa.String, primary_key=True),
    sa.Column("mark", sa.String, nullable=False),  # of its last, for it makes one at a time
)

counters = sa.Table(
    "counters",
    metadata,
    sa.Column("name", sa.String, primary_key=True),  # of the table whose last id it is
    sa.Column("value", sa.BigInteger, nullable=False),
)

changes = sa.Table(
    "changes",
    metadata,
    sa.Column("id", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("time", sa.BigInteger, nullable=False),
    sa.Column("kind", sa.String, nullable=False),
    sa.Column("subject", sa.String, nullable=False),
)

claims = sa.Table(
    "claims",
    metadata,
    sa.Column("id", sa.String, primary_key=True),
    sa.Column("team_id", sa.String, nullable=False),
    sa.Column("node", sa.String, nullable=False),
    sa.Column("time", sa.BigInteger, nullable=False),
    *(
        sa.Column(x, sa.BigInteger, nullable=False)
        for x in ("count", "cpus", "memory_mb", "disk_mb")
    ),
)

rates = sa.Table(
    "rates",
    metadata,
    sa.Column("team_id", sa.String, primary_key=True),
    sa.Column("spent", sa.Double, nullable=False),
    sa.Column("time", sa.BigInteger, nullable=False),
)

blobs = sa.Table(
    "blobs",
    metadata,
    sa.Column("digest", sa.String, primary_key=True),
    sa.Column("used_at", sa.BigInteger, nullable=False),
)

shared_values = sa.Table(
    "shared_values",
    metadata,
    sa.Column("kind", sa.String, primary_key=True),
    sa.Column("name", sa.String, primary_key=True),
    sa.Column("value", sa.JSON, nullable=False),
)
