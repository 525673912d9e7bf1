"""What one deployment keeps: its data folder, and the records, tokens, vault and ledger in it."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from swarmgate.access.approvals import Approvals
from swarmgate.access.halts import Halts
from swarmgate.access.master_key import MasterKey
from swarmgate.access.tokens import Tokens
from swarmgate.access.vault import Vault
from swarmgate.audit.ledger import Ledger
from swarmgate.audit.sealer import Sealer
from swarmgate.audit.signing import Authority
from swarmgate.clock import Clock
from swarmgate.config.fleet import require_drivers
from swarmgate.config.models import Config
from swarmgate.stores.folder import DataFolder
from swarmgate.stores.records import Records

if TYPE_CHECKING:
    from swarmgate.stores.redis.link import Link


@dataclass(frozen=True)
class Installation:
    config: Config
    clock: Clock
    master: MasterKey
    folder: DataFolder | None  # None when another process owns it, and this one only looks
    records: Records
    tokens: Tokens
    vault: Vault
    halts: Halts
    approvals: Approvals
    ledger: Ledger
    redis: "Link | None"  # in a fleet


@asynccontextmanager
async def open_installation(
    config: Config, master: MasterKey, clock: Clock, own: bool = True
) -> AsyncIterator[Installation]:
    """Raises `FolderTaken` if `own` is set and another process owns the data folder."""
    path = config.path(config.data_dir)
    async with AsyncExitStack() as stack:
        folder = DataFolder(path) if own else None
        if folder:
            stack.callback(folder.release)
        redis = None
        if config.redis:
            require_drivers()
            from swarmgate.stores.redis import link

            redis = link.Link(config.redis, clock, config.limits)
            stack.push_async_callback(redis.close)
        records = Records.in_folder(path)
        stack.callback(records.close)
        records.migrate()
        await records.write(master.claim)
        tokens, vault = Tokens(records, clock, master.cli_token), Vault(records, master, clock)
        await tokens.load()
        await vault.load()
        halts, approvals = Halts(records, clock), Approvals(records, master, clock)
        await halts.load()
        ledger = Ledger(records, Sealer(Authority(master.derive("audit")), clock, config.limits.signing_key_lifetime))
        stack.push_async_callback(ledger.close)
        if folder:
            await ledger.recover()
        yield Installation(config, clock, master, folder, records, tokens, vault, halts, approvals, ledger, redis)
