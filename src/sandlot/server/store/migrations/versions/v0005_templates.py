"""Teams' templates, with their tags, builds' states and logs, and the build cache."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    for column in (
        sa.Column("team_id", sa.String),
        sa.Column("public", sa.Boolean, nullable=False, server_default=sa.false()),
        sa.Column("spawn_count", sa.BigInteger, nullable=False, server_default="0"),
        sa.Column("last_spawned_at", sa.BigInteger),
        sa.Column("live_name", sa.String),
    ):
        op.add_column("templates", column)
    op.execute("UPDATE templates SET live_name = name")
    op.drop_index("templates_by_name")
    op.create_index("templates_by_name", "templates", ["live_name"], unique=True)

    for column in (
        sa.Column("updated_at", sa.BigInteger),
        sa.Column("status", sa.String, nullable=False, server_default="ready"),
        sa.Column("shape", sa.JSON),
        sa.Column("authorities", sa.JSON),
        sa.Column("service", sa.JSON),
        sa.Column("saved", sa.JSON),
        sa.Column("tags", sa.JSON),
        sa.Column("failure", sa.JSON),
        sa.Column("idempotency_key", sa.String),
    ):
        op.add_column("builds", column)

    op.create_table(
        "tags",
        sa.Column("template_id", sa.String, sa.ForeignKey("templates.id"), primary_key=True),
        sa.Column("name", sa.String, primary_key=True),
        sa.Column("build_id", sa.String, sa.ForeignKey("builds.id"), nullable=False),
        sa.Column("created_at", sa.BigInteger, nullable=False),
    )
    # Until now a template had one build.
    op.execute("INSERT INTO tags SELECT template_id, 'default', id, created_at FROM builds")

    build = sa.ForeignKey("builds.id", ondelete="CASCADE")
    op.create_table(
        "build_logs",
        sa.Column("build_id", sa.String, build, primary_key=True),
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("time", sa.BigInteger, nullable=False),
        sa.Column("level", sa.String, nullable=False),
        sa.Column("kind", sa.String, nullable=False),
        sa.Column("step", sa.String, nullable=False),
        sa.Column("message", sa.String, nullable=False),
    )
    op.create_table(
        "build_cache",
        sa.Column("key", sa.String, primary_key=True),
        sa.Column("team_id", sa.String),
        sa.Column("blob", sa.String),
        sa.Column("value", sa.JSON),
        sa.Column("used_at", sa.BigInteger, nullable=False),
    )
