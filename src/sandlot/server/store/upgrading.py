"""Brings a database's tables up to date."""

from pathlib import Path

import sqlalchemy as sa

from sandlot._local import SetupError


def is_current(connection: sa.Connection) -> bool:
    """Each migration's file is named for its revision, as v0001_sandboxes.py is for 0001."""
    if not sa.inspect(connection).has_table("alembic_version"):
        return False
    newest = max(Path(__file__).parent.glob("migrations/versions/v*.py")).name[1:].partition("_")[0]
    return connection.scalars(sa.text("SELECT version_num FROM alembic_version")).all() == [newest]


def migrate(connection: sa.Connection, name: object) -> None:
    # Alembic would be a tenth of every start.
    from alembic import command
    from alembic.config import Config
    from alembic.util import CommandError

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "sandlot.server.store:migrations")
    try:
        command.upgrade(config, "head")
    except CommandError as error:
        raise SetupError(
            f"{name} was written by a newer Sandlot ({error})", "Upgrade this one."
        ) from error
