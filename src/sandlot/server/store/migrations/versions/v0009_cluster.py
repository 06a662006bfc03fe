"""What several nodes need in order to share the database."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    for table in ("sandboxes", "snapshots", "volumes"):
        op.add_column(table, sa.Column("archive", sa.String))
    op.add_column("sandboxes", sa.Column("expires_at", sa.BigInteger))
    op.add_column("sandboxes", sa.Column("resume_until", sa.BigInteger))
    op.add_column("builds", sa.Column("node", sa.String))
    op.add_column("builds", sa.Column("sizes", sa.JSON))
    op.add_column("volumes", sa.Column("node", sa.String))
    op.add_column(
        "volumes", sa.Column("seized", sa.Boolean, nullable=False, server_default=sa.false())
    )

    op.create_index("sandboxes_by_age", "sandboxes", ["team_id", "started_at", "id"])
    op.create_index("sandboxes_by_node", "sandboxes", ["node"])
    op.create_index("sandboxes_by_build", "sandboxes", ["build_id"])
    for column in ("expires_at", "resume_until"):
        some = sa.text(f"{column} IS NOT NULL")
        op.create_index(
            f"sandboxes_by_{column}",
            "sandboxes",
            [column],
            sqlite_where=some,
            postgresql_where=some,
        )

    op.create_table(
        "nodes",
        sa.Column("name", sa.String, primary_key=True),
        sa.Column("seen_at", sa.BigInteger, nullable=False),
        sa.Column("report", sa.JSON, nullable=False),
    )
    op.create_table(
        "commits",
        sa.Column("node", sa.String, primary_key=True),
        sa.Column("mark", sa.String, nullable=False),
    )
    counters = op.create_table(
        "counters",
        sa.Column("name", sa.String, primary_key=True),
        sa.Column("value", sa.BigInteger, nullable=False),
    )
    op.bulk_insert(counters, [{"name": name, "value": 0} for name in ("events", "changes")])
    op.create_table(
        "changes",
        sa.Column("id", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("time", sa.BigInteger, nullable=False),
        sa.Column("kind", sa.String, nullable=False),
        sa.Column("subject", sa.String, nullable=False),
    )
    op.create_table(
        "claims",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("team_id", sa.String, nullable=False),
        sa.Column("node", sa.String, nullable=False),
        sa.Column("time", sa.BigInteger, nullable=False),
        *(
            sa.Column(x, sa.BigInteger, nullable=False)
            for x in ("count", "cpus", "memory_mb", "disk_mb")
        ),
    )
    op.create_table(
        "rates",
        sa.Column("team_id", sa.String, primary_key=True),
        sa.Column("spent", sa.Double, nullable=False),
        sa.Column("time", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "blobs",
        sa.Column("digest", sa.String, primary_key=True),
        sa.Column("used_at", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "shared_values",
        sa.Column("kind", sa.String, primary_key=True),
        sa.Column("name", sa.String, primary_key=True),
        sa.Column("value", sa.JSON, nullable=False),
    )

    if op.get_bind().dialect.name == "postgresql":  # whose indexes cannot hold a long key
        for table in ("sandbox_metadata", "history_metadata"):
            op.drop_constraint(f"{table}_pkey", table)
            op.create_index(f"{table}_by_sandbox", table, ["sandbox_id"])
            op.create_index(f"{table}_by_value", table, ["value"], postgresql_using="hash")
