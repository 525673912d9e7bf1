"""Moving an embedded installation into a fleet. It is no admin operation, since no gateway may run meanwhile."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from swarmgate.a2a_tasks.saved_store import SavedTasks
from swarmgate.audit.entry import AuditEntry
from swarmgate.auth.master_key import MasterKey
from swarmgate.auth.tokens import OPERATOR
from swarmgate.clock import Clock
from swarmgate.config.connectors import GATEWAY
from swarmgate.config.models import Config
from swarmgate.errors import SwarmgateError
from swarmgate.gateway import Gateway
from swarmgate.guards.budgets.guard import BudgetGuard
from swarmgate.guards.budgets.store import MemoryBudgets
from swarmgate.guards.workflows.saved_store import SavedWorkflows
from swarmgate.installation import check_redis_is_usable, open_installation
from swarmgate.rekey import rekey_folder
from swarmgate.storage import saved
from swarmgate.storage.folder import DataFolder
from swarmgate.storage.records import Records, moving, sqlite


@dataclass(frozen=True)
class Moved:
    rows: dict[str, int]  # It counts the rows of each table.
    old_file: Path


async def move_records(
    config: Config, master: MasterKey, open_reader: Callable[[Config, MasterKey], AbstractAsyncContextManager[Gateway]]
) -> Moved:
    """`open_reader` opens a gateway that only reads its records."""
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
            with target.transaction() as connection:  # The Redis of a fleet that is in use must not be written to.
                moving.require_empty(connection, target.name)
            # Live state goes first, since copying it can be repeated and copying the records cannot.
            rekey_folder(folder, master)
            async with open_reader(config.model_copy(update={"redis": None, "database": None}), master) as single:
                await _copy_live_state(single, config, folder)
            moved = Moved(moving.copy(source, target), moving.retire(folder))
        for file in (saved.WORKFLOWS, saved.A2A_TASKS):
            saved.remove(folder, file)
    async with open_installation(config, master, Clock()) as installation:
        await installation.ledger.append(
            AuditEntry(GATEWAY, "records.move", {"token": OPERATOR.id, "rows": moved.rows})
        )
    return moved


async def _copy_live_state(single: Gateway, fleet: Config, folder: Path) -> None:
    """Put in Redis what a restart would have kept. Bundles' states stay in the folder, as each replica has its own."""
    from swarmgate.a2a_tasks.redis_store import RedisTasks
    from swarmgate.guards.budgets.redis_store import RedisBudgets
    from swarmgate.guards.workflows.redis_store import RedisWorkflows
    from swarmgate.storage.redis.link import RedisLink
    from swarmgate.storage.redis.notifier import Notifier

    clock, limits, budgets = single.clock, single.limits, single.guards[BudgetGuard].store
    assert fleet.redis and isinstance(budgets, MemoryBudgets)
    key = single.installation.master.derive(saved.KEY_PURPOSE)
    workflows = SavedWorkflows(clock, limits, saved.SavedValues(folder, saved.WORKFLOWS, key))
    tasks = SavedTasks(clock, limits, saved.SavedValues(folder, saved.A2A_TASKS, key))
    link = RedisLink(fleet.redis, clock, limits)
    async with AsyncExitStack() as stack:
        for each in (workflows, tasks, link):
            stack.push_async_callback(each.close)
        places, final_tasks, notifier = await workflows.places(), await tasks.final_tasks(), Notifier(link)
        await RedisBudgets(link).restore(budgets.counted())
        await RedisWorkflows(link, notifier, limits).restore(places)
        await RedisTasks(link, notifier, limits).restore(final_tasks)
