"""Paused sandboxes, volume mounts and snapshots."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("sandboxes", sa.Column("timeout", sa.BigInteger))
    op.add_column("sandboxes", sa.Column("lifecycle", sa.JSON))
    op.add_column("sandboxes", sa.Column("rest", sa.String))
    op.add_column("sandboxes", sa.Column("mounts", sa.JSON))
    op.add_column("sandboxes", sa.Column("alias_id", sa.String))
    op.add_column("sandboxes", sa.Column("alias_name", sa.String))
    op.create_table(
        "snapshots",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("team_id", sa.String, sa.ForeignKey("teams.id"), nullable=False),
        sa.Column("name", sa.String),
        sa.Column("sandbox_id", sa.String, nullable=False),
        sa.Column("build_id", sa.String, sa.ForeignKey("builds.id"), nullable=False),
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
    )
    op.create_index("snapshots_by_name", "snapshots", ["team_id", "name"], unique=True)
