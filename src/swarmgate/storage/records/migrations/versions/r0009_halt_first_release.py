"""Halts move to a new table, and their old name halts any 0.1.0 replica that still runs.

Such a replica checks the schema only as it starts, but it reads `halts` twice a second. On PostgreSQL that name is
now a view with one halt of everything, which nobody can delete.

A single gateway needs no such halt, since no newer one can take its data folder. `restart`, `check` and `lock`
migrate beside it, so on SQLite the view lets it read and store its halts until it is replaced.
"""

from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.rename_table("halts", "active_halts")
    if op.get_bind().dialect.name == "postgresql":
        op.execute(
            "CREATE VIEW halts (target, reason, actor, time) AS VALUES "
            "('all', 'A newer release has migrated the database. Stop this replica.', 'upgrade', 0::float8)"
        )
        return
    op.execute("CREATE VIEW halts AS SELECT target, reason, actor, time FROM active_halts")
    op.execute(
        "CREATE TRIGGER halts_insert INSTEAD OF INSERT ON halts BEGIN "
        "INSERT INTO active_halts VALUES (new.target, new.reason, new.actor, new.time); END"
    )
    op.execute(
        "CREATE TRIGGER halts_delete INSTEAD OF DELETE ON halts BEGIN "
        "DELETE FROM active_halts WHERE target = old.target; END"
    )
