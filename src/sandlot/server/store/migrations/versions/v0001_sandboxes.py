"""Teams, keys, templates and sandboxes."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "teams",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("name", sa.String, nullable=False, unique=True),
        sa.Column("created_at", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "api_keys",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("team_id", sa.String, sa.ForeignKey("teams.id"), nullable=False),
        sa.Column("digest", sa.String, nullable=False, unique=True),
        sa.Column("created_at", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "templates",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("name", sa.String, nullable=False),
        sa.Column("created_at", sa.BigInteger, nullable=False),
        sa.Index("templates_by_name", "name", unique=True),
    )
    op.create_table(
        "builds",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("template_id", sa.String, sa.ForeignKey("templates.id"), nullable=False),
        sa.Column("layers", sa.JSON, nullable=False),
        sa.Column("env", sa.JSON, nullable=False),
        sa.Column("default_user", sa.String, nullable=False),
        sa.Column("workdir", sa.String),
        sa.Column("created_at", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "sandboxes",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("team_id", sa.String, sa.ForeignKey("teams.id"), nullable=False),
        sa.Column("node", sa.String, nullable=False),
        sa.Column("generation", sa.Integer, nullable=False),
        sa.Column("state", sa.String, nullable=False),
        sa.Column("build_id", sa.String, sa.ForeignKey("builds.id"), nullable=False),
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
        sa.Index("sandboxes_by_start", "team_id", "state", "started_at", "id"),
        sa.Index("sandboxes_by_end", "state", "end_at"),
        sa.Index("sandboxes_by_idempotency_key", "team_id", "idempotency_key", unique=True),
    )
    op.create_table(
        "sandbox_metadata",
        sa.Column(
            "sandbox_id",
            sa.String,
            sa.ForeignKey("sandboxes.id", ondelete="CASCADE"),
            primary_key=True,
        ),
        sa.Column("key", sa.String, primary_key=True),
        sa.Column("value", sa.String, nullable=False),
    )
    op.create_table(
        "sandbox_logs",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column(
            "sandbox_id",
            sa.String,
            sa.ForeignKey("sandboxes.id", ondelete="CASCADE"),
            nullable=False,
        ),
        sa.Column("time", sa.BigInteger, nullable=False),
        sa.Column("level", sa.String, nullable=False),
        sa.Column("message", sa.String, nullable=False),
        sa.Index("sandbox_logs_by_sandbox", "sandbox_id", "id"),
    )
