"""Sandboxes' networks, and secrets."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("sandboxes", sa.Column("network", sa.LargeBinary))
    op.add_column("sandboxes", sa.Column("trust", sa.String))
    op.create_table(
        "secrets",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("team_id", sa.String, sa.ForeignKey("teams.id"), nullable=False),
        sa.Column("name", sa.String, nullable=False),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("sealed", sa.LargeBinary, nullable=False),
        sa.Column("metadata", sa.JSON, nullable=False),
        sa.Column("randomized", sa.Boolean, nullable=False),
        sa.Column("created_at", sa.BigInteger, nullable=False),
        sa.Column("updated_at", sa.BigInteger, nullable=False),
        sa.Column("recent_keys", sa.JSON, nullable=False),
    )
    op.create_index("secrets_by_name", "secrets", ["team_id", "name"], unique=True)
