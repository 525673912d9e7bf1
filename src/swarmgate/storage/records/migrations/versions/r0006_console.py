"""Overrides, the console's sign-in, and the tables that reports are read from."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.create_table(
        "overrides",
        sa.Column("path", sa.Text, primary_key=True),
        sa.Column("value", sa.JSON, nullable=False),
        sa.Column("actor", sa.Text, nullable=False),
        sa.Column("time", sa.Double, nullable=False),
    )
    op.create_table(
        "console_passes",
        sa.Column("digest", sa.Text, primary_key=True),
        sa.Column("token", sa.Text, nullable=False),
        sa.Column("expires", sa.Double, nullable=False),
    )
    op.create_table("report_cursor", sa.Column("position", sa.BigInteger, nullable=False))
    op.execute("INSERT INTO report_cursor VALUES (0)")
    texts = ("event", "outcome", "code", "connector", "tool", "token", "agent", "kinds")
    op.create_table(
        "report_index",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True, autoincrement=False),
        sa.Column("shelf", sa.BigInteger, nullable=False),
        sa.Column("time", sa.Double, nullable=False),
        *(sa.Column(name, sa.Text) for name in texts),
        sa.Column("saved_tokens", sa.BigInteger),
        sa.Column("upstream_ms", sa.Double),
        sa.Column("trace", sa.Text),
        sa.Column("handoff", sa.Text),
    )
    op.create_index("report_index_trace", "report_index", ["shelf", "trace"])
    for name in ("event", "handoff"):
        held = sa.text(f"{name} IS NOT NULL")
        op.create_index(f"report_index_{name}", "report_index", [name], sqlite_where=held, postgresql_where=held)
    groups = ("connector", "tool", "token", "agent", "outcome", "detail")
    counts = ("calls", "sent", "masks", "argument_tokens", "result_tokens", "saved_tokens")
    op.create_table(
        "report_rollups",
        sa.Column("step", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("facet", sa.Text, primary_key=True),
        sa.Column("start", sa.BigInteger, primary_key=True, autoincrement=False),
        *(sa.Column(name, sa.Text, primary_key=True) for name in groups),
        *(sa.Column(name, sa.BigInteger, nullable=False) for name in counts),
        *(sa.Column(name, sa.Double, nullable=False) for name in ("cost", "upstream_ms", "slowest_ms", "last_time")),
        *(sa.Column(name, sa.BigInteger, nullable=False) for name in ("last_id", "first_id")),
        sqlite_with_rowid=False,
    )
