"""Moving an embedded installation into a fleet. It is no admin operation, since no gateway may run meanwhile."""

from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from swarmgate.audit.entry import AuditEntry
from swarmgate.auth.master_key import MasterKey
from swarmgate.auth.tokens import OPERATOR
from swarmgate.clock import Clock
from swarmgate.config.connectors import GATEWAY
from swarmgate.config.models import Config
from swarmgate.errors import SwarmgateError
from swarmgate.installation import check_redis_is_usable, open_installation
from swarmgate.storage.folder import DataFolder
from swarmgate.storage.records import Records, moving, sqlite


@dataclass(frozen=True)
class Moved:
    rows: dict[str, int]  # It counts the rows of each table.
    old_file: Path


async def move_records(config: Config, master: MasterKey) -> Moved:
    folder = config.path(config.data_dir)
    if config.database is None:
        raise SwarmgateError(f"Set redis and database in {config.file} first: that is where the records move to.")
    if not (folder / sqlite.FILE_NAME).exists():
        raise SwarmgateError(f"There are no records to move in {folder}.")
    with ExitStack() as stack:
        stack.callback(DataFolder(folder).release)
        with closing(Records.in_folder(folder)) as source, closing(Records.of(config)) as target:
            source.migrate()
            await source.write(master.claim)
            await check_redis_is_usable(config, master)
            moved = Moved(moving.copy(source, target), moving.retire(folder))
    async with open_installation(config, master, Clock()) as installation:
        await installation.ledger.append(
            AuditEntry(GATEWAY, "records.move", {"token": OPERATOR.id, "rows": moved.rows})
        )
    return moved
