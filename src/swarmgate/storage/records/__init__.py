"""What must survive: tokens, the vault, open breakers, deployed bundles and the audit chains."""

from swarmgate.storage.records.database import Records, RecordsError, snapshot, snapshot_of

__all__ = ["Records", "RecordsError", "snapshot", "snapshot_of"]
