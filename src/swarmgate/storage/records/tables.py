"""The current schema. A change here needs a migration, and `REVISION` names the latest one."""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Dialect,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    UniqueConstraint,
)


class AnyText(TypeDecorator[str]):
    """A text column that takes any string.

    PostgreSQL cannot store NUL, and neither database can store a lone surrogate, so these are escaped as in JSON.
    """

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        if not isinstance(value, str):
            return value
        return value.encode(errors="backslashreplace").decode().replace("\0", r"\u0000")


REVISION = "0010"

metadata = MetaData()
_Serial = BigInteger().with_variant(Integer, "sqlite")  # Only an INTEGER column can be SQLite's row id.

settings = Table(
    "settings",
    metadata,
    Column("name", AnyText, primary_key=True),
    Column("value", AnyText, nullable=False),
)

tokens = Table(
    "tokens",
    metadata,
    Column("id", AnyText, primary_key=True),
    Column("digest", AnyText, nullable=False, unique=True),
    Column("name", AnyText, nullable=False),
    Column("owner", AnyText, nullable=False),
    Column("scopes", JSON, nullable=False),
    Column("created", Double, nullable=False),
    Column("expires", Double),
    Column("revoked", Double),
)

vault_keys = Table(
    "vault_keys",
    metadata,
    Column("id", AnyText, primary_key=True),
    Column("wrapped", LargeBinary, nullable=False),
    Column("created", Double, nullable=False),
)

# `sealed` is the encrypted value.
secrets = Table(
    "secrets",
    metadata,
    Column("name", AnyText, primary_key=True),
    Column("key_id", AnyText, nullable=False),
    Column("sealed", LargeBinary, nullable=False),
    Column("updated", Double, nullable=False),
)

breakers = Table(
    "breakers",
    metadata,
    Column("account", AnyText, primary_key=True),
    Column("until", Double, nullable=False),
)

# The name `halts` belongs to a view, which migration 0009 explains.
halts = Table(
    "active_halts",
    metadata,
    Column("target", AnyText, primary_key=True),
    Column("reason", AnyText, nullable=False),
    Column("actor", AnyText, nullable=False),
    Column("time", Double, nullable=False),
)

# `digest` is a keyed hash of the token, the tool and the arguments, and `arguments` is encrypted.
approvals = Table(
    "approvals",
    metadata,
    Column("id", AnyText, primary_key=True),
    Column("digest", AnyText, nullable=False),
    Column("token", AnyText, nullable=False, index=True),
    Column("agent", AnyText, nullable=False),
    Column("tool", AnyText, nullable=False),
    Column("arguments", LargeBinary, nullable=False),
    Column("state", AnyText, nullable=False),
    Column("reason", AnyText, nullable=False),
    Column("call_id", AnyText),
    Column("created", Double, nullable=False),
    Column("expires", Double, nullable=False),
    Column("why", AnyText, nullable=False, server_default=""),
)

# Each row is a tag that a token or an agent holds. `agent` is `*` for the whole token, and else a keyed hash.
flow_tags = Table(
    "flow_tags",
    metadata,
    Column("token", AnyText, primary_key=True),
    Column("agent", AnyText, primary_key=True),
    Column("tag", AnyText, primary_key=True),
    Column("label", AnyText, nullable=False),
    Column("source", AnyText, nullable=False),
    Column("call_id", AnyText, nullable=False),
    Column("time", Double, nullable=False),
    Column("used", Double, nullable=False, index=True),
)

# Each row is an immutable key that has been written. `digest` is the SHA-256 of the key.
seals = Table(
    "seals",
    metadata,
    Column("digest", AnyText, primary_key=True),
    Column("call_id", AnyText, nullable=False),
    Column("time", Double, nullable=False),
)

# `packed` is the script in zlib's format, and `hash` the SHA-256 of the script.
bundles = Table(
    "bundles",
    metadata,
    Column("hash", AnyText, primary_key=True),
    Column("size", BigInteger, nullable=False),
    Column("packed", LargeBinary, nullable=False),
)

bundle_versions = Table(
    "bundle_versions",
    metadata,
    Column("connector", AnyText, primary_key=True),
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("hash", AnyText, nullable=False),
    Column("tools", JSON, nullable=False),
    Column("created", Double, nullable=False),
)

# Each row is the version being served. `in_file` is false for a connector that the configuration has never named.
deployments = Table(
    "deployments",
    metadata,
    Column("connector", AnyText, primary_key=True),
    Column("hash", AnyText, nullable=False),
    Column("in_file", Boolean, nullable=False),
)

audit_keys = Table(
    "audit_keys",
    metadata,
    Column("id", AnyText, primary_key=True),
    Column("certificate", AnyText, nullable=False),
    Column("sig", AnyText, nullable=False),
)

# `id` orders records across chains. `payload` is the JSON whose base64 is signed.
audit_records = Table(
    "audit_records",
    metadata,
    Column("id", _Serial, primary_key=True, autoincrement=False),
    Column("chain", AnyText, nullable=False),
    Column("seq", BigInteger, nullable=False),
    Column("payload", AnyText, nullable=False),
    Column("prev", AnyText, nullable=False),
    Column("hash", AnyText, nullable=False),
    Column("key", AnyText, nullable=False),
    Column("sig", AnyText, nullable=False),
    UniqueConstraint("chain", "seq", name="audit_records_chain_seq"),
)

# These parts of a record can be erased, and the chain still verifies.
audit_bodies = Table(
    "audit_bodies",
    metadata,
    Column("record_id", _Serial, primary_key=True, autoincrement=False),
    Column("salt", LargeBinary, nullable=False),
    Column("arguments", AnyText),
    Column("result", AnyText),
)

# These intents have no outcome yet. They are listed so that a restart need not read the chains to find them.
audit_open_intents = Table(
    "audit_open_intents",
    metadata,
    Column("call_id", AnyText, primary_key=True),
    Column("record_id", BigInteger, nullable=False),
    Column("source", AnyText),  # Only a fleet sets this.
)

# Each row is the last batch that a fleet has sealed from one process, which reveals duplicates and gaps.
audit_sources = Table(
    "audit_sources",
    metadata,
    Column("id", AnyText, primary_key=True),
    Column("batch", BigInteger, nullable=False),
)

# A fleet has closed these calls as unknown, but their real outcome may still arrive.
audit_unknown_calls = Table("audit_unknown_calls", metadata, Column("call_id", AnyText, primary_key=True))

# `position` is the last of `audit_records.id` that a sink has taken, and `heads` is where the chains end there.
# Only `holder` may deliver to the sink before `until`.
sink_cursors = Table(
    "sink_cursors",
    metadata,
    Column("name", AnyText, primary_key=True),
    Column("position", BigInteger, nullable=False),
    Column("heads", JSON, nullable=False),
    Column("holder", AnyText, nullable=False),
    Column("until", Double, nullable=False),
    Column("failures", Integer, nullable=False),
    Column("error", AnyText),
    Column("delivered", Double),
)

# These settings override the configuration file. `path` is the JSON list of keys that leads to one.
overrides = Table(
    "overrides",
    metadata,
    Column("path", AnyText, primary_key=True),
    Column("value", JSON, nullable=False),
    Column("actor", AnyText, nullable=False),
    Column("time", Double, nullable=False),
)

# Each row is a one-time link or a session of the console. `digest` is the SHA-256 of its secret.
console_passes = Table(
    "console_passes",
    metadata,
    Column("digest", AnyText, primary_key=True),
    Column("token", AnyText, nullable=False),
    Column("expires", Double, nullable=False),
)

# The report tables derive from `audit_records` alone. The one row here is the last record that they hold.
report_cursor = Table("report_cursor", metadata, Column("position", BigInteger, nullable=False))

# Each row is a call or another `event` of the gateway. `shelf` is the high part of the id, which keeps the inserts
# into the index of random trace ids on a few pages.
report_index = Table(
    "report_index",
    metadata,
    Column("id", _Serial, primary_key=True, autoincrement=False),
    Column("shelf", BigInteger, nullable=False),
    Column("time", Double, nullable=False),
    *(Column(name, AnyText) for name in ("event", "outcome", "code", "connector", "tool", "token", "agent", "kinds")),
    Column("saved_tokens", BigInteger),
    Column("upstream_ms", Double),
    Column("trace", AnyText),
    Column("handoff", AnyText),
    Index("report_index_trace", "shelf", "trace"),
    # Their migration makes these two partial. Saying so here would import PostgreSQL's dialect at every start.
    Index("report_index_event", "event"),
    Index("report_index_handoff", "handoff"),
)

# Each row says that a rule matched the call whose record has this `id`.
report_matches = Table(
    "report_matches",
    metadata,
    Column("id", BigInteger, primary_key=True, autoincrement=False),
    Column("rule", AnyText, primary_key=True),
    Column("time", Double, nullable=False),
    Index("report_matches_rule", "rule", "id"),
    sqlite_with_rowid=False,
)

# Each row sums the `step` seconds from `start`. A facet groups by some of the text columns, and leaves the rest empty.
report_rollups = Table(
    "report_rollups",
    metadata,
    Column("step", Integer, primary_key=True, autoincrement=False),
    Column("facet", AnyText, primary_key=True),
    Column("start", BigInteger, primary_key=True, autoincrement=False),
    *(Column(name, AnyText, primary_key=True) for name in ("connector", "tool", "token", "agent", "outcome", "detail")),
    *(
        Column(name, BigInteger, nullable=False)
        for name in ("calls", "sent", "masks", "argument_tokens", "result_tokens", "saved_tokens")
    ),
    *(Column(name, Double, nullable=False) for name in ("cost", "upstream_ms", "slowest_ms", "last_time")),
    *(Column(name, BigInteger, nullable=False) for name in ("last_id", "first_id")),
    sqlite_with_rowid=False,
)
