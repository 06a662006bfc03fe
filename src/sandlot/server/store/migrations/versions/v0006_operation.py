"""Teams' limits, more keys, events, webhooks, and the history of ended sandboxes."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def _flag(name: str) -> sa.Column[bool]:
    return sa.Column(name, sa.Boolean, nullable=False, server_default=sa.false())


def _serial() -> sa.Column[int]:
    return sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True)


def upgrade() -> None:
    op.add_column("teams", sa.Column("limits", sa.JSON))
    op.add_column("teams", _flag("transcripts"))
    op.add_column("api_keys", sa.Column("name", sa.String, nullable=False, server_default=""))
    op.add_column("api_keys", _flag("admin"))
    op.add_column("api_keys", sa.Column("ending", sa.String, nullable=False, server_default=""))
    op.add_column("api_keys", sa.Column("used_at", sa.BigInteger))
    op.add_column("sandboxes", sa.Column("tally", sa.JSON))
    op.add_column("sandboxes", _flag("transcript"))

    op.create_table(
        "events",
        _serial(),
        sa.Column("time", sa.BigInteger, nullable=False),
        sa.Column("type", sa.String, nullable=False),
        sa.Column("team_id", sa.String),
        sa.Column("subject", sa.String, nullable=False),
        sa.Column("key_id", sa.String),
        sa.Column("request_id", sa.String),
        sa.Column("data", sa.JSON, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_index("events_by_team", "events", ["team_id", "id"])
    op.create_index("events_by_subject", "events", ["subject", "id"])
    op.create_index("events_by_time", "events", ["time"])

    op.create_table(
        "webhooks",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("team_id", sa.String, sa.ForeignKey("teams.id"), nullable=False),
        sa.Column("sealed_url", sa.LargeBinary, nullable=False),
        sa.Column("types", sa.JSON, nullable=False),
        sa.Column("all_teams", sa.Boolean, nullable=False),
        sa.Column("created_at", sa.BigInteger, nullable=False),
        sa.Column("cursor", sa.BigInteger, nullable=False),
        sa.Column("idempotency_key", sa.String),
    )

    op.create_table(
        "history",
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
    )
    op.create_index("history_by_end", "history", ["team_id", "ended_at", "id"])

    ended = sa.ForeignKey("history.id", ondelete="CASCADE")
    op.create_table(
        "history_metadata",
        sa.Column("sandbox_id", sa.String, ended, primary_key=True),
        sa.Column("key", sa.String, primary_key=True),
        sa.Column("value", sa.String, nullable=False),
    )

    op.create_table(
        "transcripts",
        _serial(),
        sa.Column("sandbox_id", sa.String, nullable=False),
        sa.Column("time", sa.BigInteger, nullable=False),
        sa.Column("kind", sa.String, nullable=False),
        sa.Column("call", sa.String),
        sa.Column("data", sa.JSON, nullable=False),
    )
    op.create_index("transcripts_by_sandbox", "transcripts", ["sandbox_id", "kind", "call"])
