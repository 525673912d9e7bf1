"""What a fleet's sealer knows of the audit stream."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("audit_open_intents", sa.Column("source", sa.Text))
    op.create_table(
        "audit_sources", sa.Column("id", sa.Text, primary_key=True), sa.Column("batch", sa.BigInteger, nullable=False)
    )
    op.create_table("audit_unknown_calls", sa.Column("call_id", sa.Text, primary_key=True))
