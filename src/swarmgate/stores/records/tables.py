"""The tables as they are today. A change here needs a migration, and `REVISION` names the latest."""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    UniqueConstraint,
)

from swarmgate.stores.records.text import Text

REVISION = "0005"

metadata = MetaData()
_Serial = BigInteger().with_variant(Integer, "sqlite")  # only INTEGER is SQLite's row id

settings = Table(
    "settings",
    metadata,
    Column("name", Text, primary_key=True),
    Column("value", Text, nullable=False),
)

tokens = Table(
    "tokens",
    metadata,
    Column("id", Text, primary_key=True),
    Column("digest", Text, nullable=False, unique=True),
    Column("name", Text, nullable=False),
    Column("owner", Text, nullable=False),
    Column("scopes", JSON, nullable=False),
    Column("created", Double, nullable=False),
    Column("expires", Double),
    Column("revoked", Double),
)

vault_keys = Table(
    "vault_keys",
    metadata,
    Column("id", Text, primary_key=True),
    Column("wrapped", LargeBinary, nullable=False),
    Column("created", Double, nullable=False),
)

secrets = Table(
    "secrets",
    metadata,
    Column("name", Text, primary_key=True),
    Column("key_id", Text, nullable=False),
    Column("sealed", LargeBinary, nullable=False),
    Column("updated", Double, nullable=False),
)

breakers = Table(
    "breakers",
    metadata,
    Column("account", Text, primary_key=True),
    Column("until", Double, nullable=False),
)

halts = Table(
    "halts",
    metadata,
    Column("target", Text, primary_key=True),
    Column("reason", Text, nullable=False),
    Column("actor", Text, nullable=False),
    Column("time", Double, nullable=False),
)

# `digest` is a keyed hash of the token, the tool and the arguments, and `arguments` is encrypted.
approvals = Table(
    "approvals",
    metadata,
    Column("id", Text, primary_key=True),
    Column("digest", Text, nullable=False),
    Column("token", Text, nullable=False, index=True),
    Column("agent", Text, nullable=False),
    Column("tool", Text, nullable=False),
    Column("arguments", LargeBinary, nullable=False),
    Column("state", Text, nullable=False),
    Column("reason", Text, nullable=False),
    Column("call_id", Text),
    Column("created", Double, nullable=False),
    Column("expires", Double, nullable=False),
)

# Immutable keys that have been written, by the SHA-256 of the key.
seals = Table(
    "seals",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("call_id", Text, nullable=False),
    Column("time", Double, nullable=False),
)

# `packed` is the script in zlib's format, and `hash` the SHA-256 of the script.
bundles = Table(
    "bundles",
    metadata,
    Column("hash", Text, primary_key=True),
    Column("size", BigInteger, nullable=False),
    Column("packed", LargeBinary, nullable=False),
)

bundle_versions = Table(
    "bundle_versions",
    metadata,
    Column("connector", Text, primary_key=True),
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("hash", Text, nullable=False),
    Column("tools", JSON, nullable=False),
    Column("created", Double, nullable=False),
)

# The version that serves. `in_file` is false for a connector that the configuration has never named.
deployments = Table(
    "deployments",
    metadata,
    Column("connector", Text, primary_key=True),
    Column("hash", Text, nullable=False),
    Column("in_file", Boolean, nullable=False),
)

audit_keys = Table(
    "audit_keys",
    metadata,
    Column("id", Text, primary_key=True),
    Column("certificate", Text, nullable=False),
    Column("sig", Text, nullable=False),
)

# `id` orders records across chains. `payload` is the JSON whose base64 is signed.
audit_records = Table(
    "audit_records",
    metadata,
    Column("id", _Serial, primary_key=True, autoincrement=False),
    Column("chain", Text, nullable=False),
    Column("seq", BigInteger, nullable=False),
    Column("payload", Text, nullable=False),
    Column("prev", Text, nullable=False),
    Column("hash", Text, nullable=False),
    Column("key", Text, nullable=False),
    Column("sig", Text, nullable=False),
    UniqueConstraint("chain", "seq", name="audit_records_chain_seq"),
)

# What can be erased while the chain still verifies.
audit_bodies = Table(
    "audit_bodies",
    metadata,
    Column("record_id", _Serial, primary_key=True, autoincrement=False),
    Column("salt", LargeBinary, nullable=False),
    Column("arguments", Text),
    Column("result", Text),
)

# Intents that have no outcome yet, so that a restart need not read the chains to find them.
audit_open_intents = Table(
    "audit_open_intents",
    metadata,
    Column("call_id", Text, primary_key=True),
    Column("record_id", BigInteger, nullable=False),
    Column("source", Text),  # in a fleet
)

# The last batch that a fleet has sealed from each process, by which a duplicate or a gap shows.
audit_sources = Table(
    "audit_sources",
    metadata,
    Column("id", Text, primary_key=True),
    Column("batch", BigInteger, nullable=False),
)

# Calls that a fleet has closed as unknown, whose real outcome may yet arrive.
audit_unknown_calls = Table("audit_unknown_calls", metadata, Column("call_id", Text, primary_key=True))
