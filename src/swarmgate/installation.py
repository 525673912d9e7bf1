"""What one deployment keeps: its data folder, and its records, tokens, vault and ledger."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from sqlalchemy import Connection

from swarmgate.audit.entry import AuditEntry
from swarmgate.audit.ledger import AuditWriter, Ledger, NoWriter
from swarmgate.audit.local_writer import LocalAuditWriter
from swarmgate.audit.sealer import Sealer
from swarmgate.audit.signing import Authority
from swarmgate.auth.master_key import MasterKey, WrongKey
from swarmgate.auth.tokens import Token, Tokens
from swarmgate.auth.vault import Vault
from swarmgate.clock import Clock
from swarmgate.config.connectors import GATEWAY
from swarmgate.config.fleet import require_drivers
from swarmgate.config.limits import Limits
from swarmgate.config.models import Config
from swarmgate.config.settings import Settings
from swarmgate.errors import SwarmgateError
from swarmgate.guards.approvals.requests import Approvals
from swarmgate.guards.halts.store import Halts
from swarmgate.rekey import rekey_folder, rekey_vault
from swarmgate.storage.folder import DataFolder
from swarmgate.storage.live import LiveStorage
from swarmgate.storage.records import Records, RecordsError, sqlite
from swarmgate.storage.records.database import NewerSchema, known_revision
from swarmgate.storage.saved import KEY_PURPOSE, SavedFile, SavedValues

if TYPE_CHECKING:
    from swarmgate.audit.fleet.member import Member
    from swarmgate.storage.redis.link import RedisLink

log = logging.getLogger(__name__)

_STREAM = "audit-stream"  # The key that authenticates batches is derived with this label.


@dataclass(frozen=True)
class Installation:
    settings: Settings
    clock: Clock
    master: MasterKey
    folder: DataFolder | None  # It is None when another process owns it, and this one only reads.
    records: Records
    tokens: Tokens
    vault: Vault
    halts: Halts
    approvals: Approvals
    ledger: Ledger
    redis: "RedisLink | None"  # Only a fleet has one.
    member: "Member | None"  # A replica of a fleet has one, if it owns its data folder.

    @property
    def config(self) -> Config:
        return self.settings.current

    @property
    def limits(self) -> Limits:
        return self.settings.limits

    @property
    def authority(self) -> Authority:
        """What certifies the keys that sign this installation's audit records."""
        return Authority(self.master.derive("audit"))

    @property
    def live(self) -> LiveStorage:
        return LiveStorage(self.clock, self.limits, self.redis)

    def saved(self, file: SavedFile) -> SavedValues | None:
        """One of the data folder's files of live state, if this process owns the folder. Nothing is opened yet."""
        return SavedValues(self.folder.path, file, self.master.derive(KEY_PURPOSE)) if self.folder else None

    async def record(self, event: str, actor: Token, **fields: object) -> None:
        """Write an event to the gateway's own chain. Raises `AuditUnavailable`."""
        await self.ledger.append(AuditEntry(GATEWAY, event, {"token": actor.id, **fields}))

    def record_in_background(self, entry: AuditEntry) -> None:
        """Record something that the gateway noticed by itself. The ledger reports its own failures."""
        if self.folder:
            self.ledger.append(entry).cancel()


@asynccontextmanager
async def open_installation(
    config: Config, master: MasterKey, clock: Clock, own: bool = True, makes_calls: bool = True
) -> AsyncIterator[Installation]:
    """Raises `FolderTaken` if `own` is set and another process owns the data folder.

    Without `makes_calls`, a replica's unreadable spool fails only what must be recorded, so a halt still takes hold.
    """
    path, settings = config.path(config.data_dir), Settings(config)
    async with AsyncExitStack() as stack:
        folder = DataFolder(path) if own else None
        if folder:
            stack.callback(folder.release)
        redis = None
        if config.redis:
            require_drivers()
            from swarmgate.storage.redis import link

            redis = link.RedisLink(config.redis, clock, settings.limits)
            stack.push_async_callback(redis.close)
            await redis.refuse_cluster()
        records = await stack.enter_async_context(_open_records(config, master, redis))
        tokens, vault = Tokens(records, clock, master.cli_token), Vault(records, master, clock)
        await tokens.load()
        await vault.load()
        if folder:
            rekey_folder(path, master)
            if master.former:
                await rekey_vault(records, vault)
        halts, approvals = Halts(records, clock), Approvals(records, master, clock)
        await halts.load()
        sealer, member = _sealer(config, master, clock), None
        writer: AuditWriter = NoWriter("Another process owns the data folder.")
        if redis is None:
            writer = direct = LocalAuditWriter(records, sealer)
            if folder:
                await direct.recover()
        elif folder and (fault := _spool_fault(path)):
            if makes_calls:
                raise SwarmgateError(fault)
            writer = NoWriter(fault)
        elif folder:
            from swarmgate.audit.fleet.member import join

            key, former = _stream_keys(master)
            joined = join(redis, records, sealer, key, path, clock, settings.limits, former)
            member = await stack.enter_async_context(joined)
            writer = member.sender
        ledger = Ledger(writer)
        stack.push_async_callback(ledger.close)
        if member:
            watch = _stop_when_outdated(records, master, halts, ledger, member)
            stack.callback(asyncio.create_task(watch).cancel)
        yield Installation(
            settings, clock, master, folder, records, tokens, vault, halts, approvals, ledger, redis, member
        )


@asynccontextmanager
async def open_sealer(config: Config, master: MasterKey, clock: Clock) -> AsyncIterator[None]:
    """Seal a fleet's audit events in place of its replicas. It takes no data folder."""
    if config.redis is None:
        raise SwarmgateError("Only a fleet has a sealer of its own. Without redis and database, the gateway seals.")
    require_drivers()
    from swarmgate.audit.fleet.member import seal_alone
    from swarmgate.storage.redis.link import RedisLink

    async with AsyncExitStack() as stack:
        link = RedisLink(config.redis, clock, config.limits)
        stack.push_async_callback(link.close)
        await link.refuse_cluster()
        records = await stack.enter_async_context(_open_records(config, master, link))
        records.before_write = records.before_read = partial(_require_current, master)
        sealer, (key, former) = _sealer(config, master, clock), _stream_keys(master)
        async with seal_alone(link, records, sealer, key, clock, config.limits, former):
            yield


async def check_redis_is_usable(config: Config, master: MasterKey, must_answer: bool = False) -> None:
    """Raise if a fleet's Redis would keep the records that `master` has claimed from opening.

    A command that fills an empty database asks first, since it cannot be run again once the database has tables.
    """
    if config.redis is None:
        return
    require_drivers()
    from swarmgate.audit.fleet.stream import AuditStream
    from swarmgate.storage.redis import StoreUnavailable
    from swarmgate.storage.redis.link import RedisLink

    async with AsyncExitStack() as stack:
        link = RedisLink(config.redis, Clock(), config.limits)
        stack.push_async_callback(link.close)
        await link.refuse_cluster()
        try:
            await AuditStream(link, config.limits).check_claim(*_stream_keys(master))
        except StoreUnavailable:
            if must_answer:
                raise


@asynccontextmanager
async def _open_records(config: Config, master: MasterKey, redis: "RedisLink | None") -> AsyncIterator[Records]:
    with closing(Records.of(config)) as records:
        embedded = config.path(config.data_dir) / sqlite.FILE_NAME
        if config.database and embedded.exists() and records.revision() is None:
            raise SwarmgateError(
                f"The database {records.name} is new, and {embedded} holds a single gateway's records. "
                "To take them along, run: swarmgate move. To start without them, set another data_dir."
            )
        if redis:
            from swarmgate.fleet.upgrade import migrate_fleet

            await migrate_fleet(records, redis, config.limits.replica_lease)
        else:
            records.migrate()
        await records.write(master.claim)
        if config.database:  # Only there can another process rotate the key meanwhile.
            records.before_write = master.require_current
        yield records


def _spool_fault(folder: Path) -> str | None:
    from swarmgate.audit.fleet import spool

    try:
        spool.Spool(folder).close()
    except RecordsError as error:
        return (
            f"Cannot use {folder / spool.FILE_NAME}: {error.reason}. If it cannot be mended, move it aside. "
            "Any audit events that still wait in it are then lost."
        )
    return None


def _sealer(config: Config, master: MasterKey, clock: Clock) -> Sealer:
    return Sealer(Authority(master.derive("audit")), clock, config.limits.signing_key_lifetime)


def _stream_keys(master: MasterKey) -> tuple[bytes, list[bytes]]:
    return master.derive(_STREAM), [each.derive(_STREAM) for each in master.former]


def _require_current(master: MasterKey, connection: Connection) -> None:
    """Raise if a later release has migrated the records, or their master key has been rotated."""
    known_revision(connection)
    master.require_current(connection)


async def _stop_when_outdated(
    records: Records, master: MasterKey, halts: Halts, ledger: Ledger, member: "Member"
) -> None:
    """Cut a replica off from calls and stores once its fleet has moved on to another key or a later release."""
    check = partial(_require_current, master)
    while True:
        await asyncio.sleep(member.stream.heartbeat_interval)
        try:
            await records.read(check)
        except (WrongKey, NewerSchema) as error:
            if member.stream.is_rotating:  # It is this process that has rotated the key, and it is about to close.
                return None
            log.error("This replica now refuses everything. %s", error)
            halts.halt_this_process(str(error))  # Without it, a query would be sent and only its answer withheld.
            records.before_read = records.before_write = check
            member.stream.link.failure = str(error)
            return ledger.refuse(str(error))
        except SwarmgateError:  # Other parts report that the database is down.
            continue
