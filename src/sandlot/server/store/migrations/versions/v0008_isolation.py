"""Which runtime a sandbox or snapshot belongs to, and which a team must use."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    for table in ("sandboxes", "snapshots", "teams"):
        column = sa.Column("isolation", sa.String, nullable=False, server_default="container")
        op.add_column(table, column)
