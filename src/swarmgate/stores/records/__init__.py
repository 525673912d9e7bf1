"""What must survive: tokens, the vault, open breakers, deployed bundles and the audit chains."""

from swarmgate.stores.records.database import Records, RecordsError, snapshot

__all__ = ["Records", "RecordsError", "snapshot"]
