"""The execution options by which a transaction tells either database how to begin."""

WRITES = "swarmgate_writes"
LONG = "swarmgate_long"  # a migration, a copy or a snapshot, which `limits.database_timeout` does not cut short
