"""Tokens, the vault, breakers and the audit chains."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    serial = sa.BigInteger().with_variant(sa.Integer, "sqlite")
    op.create_table(
        "settings", sa.Column("name", sa.Text, primary_key=True), sa.Column("value", sa.Text, nullable=False)
    )
    op.create_table(
        "tokens",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("digest", sa.Text, nullable=False, unique=True),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("name", "owner")),
        sa.Column("scopes", sa.JSON, nullable=False),
        sa.Column("created", sa.Double, nullable=False),
        *(sa.Column(name, sa.Double) for name in ("expires", "revoked")),
    )
    op.create_table(
        "vault_keys",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("wrapped", sa.LargeBinary, nullable=False),
        sa.Column("created", sa.Double, nullable=False),
    )
    op.create_table(
        "secrets",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("key_id", sa.Text, nullable=False),
        sa.Column("sealed", sa.LargeBinary, nullable=False),
        sa.Column("updated", sa.Double, nullable=False),
    )
    op.create_table(
        "breakers", sa.Column("account", sa.Text, primary_key=True), sa.Column("until", sa.Double, nullable=False)
    )
    op.create_table(
        "audit_keys",
        sa.Column("id", sa.Text, primary_key=True),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("certificate", "sig")),
    )
    op.create_table(
        "audit_records",
        sa.Column("id", serial, primary_key=True, autoincrement=False),
        sa.Column("chain", sa.Text, nullable=False),
        sa.Column("seq", sa.BigInteger, nullable=False),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("payload", "prev", "hash", "key", "sig")),
        sa.UniqueConstraint("chain", "seq", name="audit_records_chain_seq"),
    )
    op.create_table(
        "audit_bodies",
        sa.Column("record_id", serial, primary_key=True, autoincrement=False),
        sa.Column("salt", sa.LargeBinary, nullable=False),
        *(sa.Column(name, sa.Text) for name in ("arguments", "result")),
    )
    op.create_table(
        "audit_open_intents",
        sa.Column("call_id", sa.Text, primary_key=True),
        sa.Column("record_id", sa.BigInteger, nullable=False),
    )
