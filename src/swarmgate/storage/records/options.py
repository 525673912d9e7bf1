"""SQLAlchemy execution options that tell either database how to begin a transaction."""

WRITES = "swarmgate_writes"
# This marks a migration, a copy or a snapshot, to which `limits.database_timeout` does not apply.
LONG = "swarmgate_long"
