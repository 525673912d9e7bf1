"""Rotating the master key. It is no admin operation, since an admin token must not be able to choose the key.

The new key is kept safe first, one transaction then ties the records to it, and opening them with it does the rest.
So after a crash the records open with exactly one of the two keys, and both are at hand.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import dataclass
from functools import partial

from sqlalchemy import Connection

from swarmgate.audit.signing import Authority
from swarmgate.auth.master_key import NEW_VARIABLE, VARIABLE, MasterKey, WrongKey
from swarmgate.clock import Clock
from swarmgate.config.models import Config
from swarmgate.errors import SwarmgateError
from swarmgate.installation import Installation, open_installation
from swarmgate.rekey import rekey_records
from swarmgate.storage.records import Records, RecordsError, sqlite

_POLL_SECONDS = 0.02


@dataclass(frozen=True)
class Rotated:
    public_key: str
    remains: str | None  # This says why the database's file may still hold what the old key encrypted.


async def rotate_key(config: Config, clock: Clock) -> Rotated:
    """Rotate to the key in `NEW_VARIABLE` if the present one is in the environment, or else to one made in the file."""
    _require_records(config)
    old, given = MasterKey.load(), MasterKey.from_environment(NEW_VARIABLE)
    if old.source != VARIABLE:
        if given:
            raise SwarmgateError(f"{NEW_VARIABLE} is for a key in {VARIABLE}. Unset it to rotate {old.source}.")
        return await rotate(config, old, MasterKey.add_to_file, clock)
    if given is None:
        raise SwarmgateError(
            f"The master key is in {VARIABLE}, so you keep the new one too. Make it with `openssl rand -base64 32`, "
            f"store it safely, and run this again with it in {NEW_VARIABLE}."
        )
    new = given.held[0]
    try:
        return await rotate(config, old, lambda: new, clock)
    except WrongKey:  # An earlier run may have been interrupted after its transaction.
        return await _finish(config, new, clock)


async def rotate(config: Config, old: MasterKey, new_key: Callable[[], MasterKey], clock: Clock) -> Rotated:
    """`new_key` is called once the records are open, and returns a key that is already kept safe."""
    async with open_installation(config, old, clock) as installation:
        new = new_key()
        if new.fingerprint in {each.fingerprint for each in (old, *old.former)}:
            raise SwarmgateError(f"These records have had the key in {new.source} before. Make a new one.")
        async with _sealed_and_paused(installation):
            await installation.records.write(partial(_switch, installation, new))
    return await _finish(config, new, clock)


def _switch(installation: Installation, new: MasterKey, connection: Connection) -> None:
    """In a fleet this is the last write that the old key can make, so this process also leaves the roster in it."""
    rekey_records(connection, installation.master, new, installation.clock, installation.limits)
    if (member := installation.member) and not member.sender.spool.size:
        from swarmgate.audit.fleet import roster

        roster.remove(connection, member.stream.source)


def _require_records(config: Config) -> None:
    if config.database:
        with closing(Records.of(config)) as records:
            if records.revision() is None:
                raise SwarmgateError(f"There are no records in {records.name}, and so no key to rotate.")
    elif not ((folder := config.path(config.data_dir)) / sqlite.FILE_NAME).exists():
        raise SwarmgateError(f"There are no records in {folder}, and so no key to rotate.")


@asynccontextmanager
async def _sealed_and_paused(installation: Installation) -> AsyncIterator[None]:
    """Empty a fleet's audit stream and keep it so, since the new key trusts no batch that the old one put there.

    The pause ends by itself if this process dies. Running replicas spool their events meanwhile.
    """
    if installation.member is None:
        yield
        return
    stream = installation.member.stream
    lasts = 2 * stream.lease + installation.limits.database_timeout
    try:
        try:
            async with asyncio.timeout(lasts):  # The lease of a sealer that has died must be able to run out.
                while await stream.pause(lasts):
                    await asyncio.sleep(_POLL_SECONDS)
        except TimeoutError:
            raise SwarmgateError("Audit events still wait for the sealer, so nothing was changed. Try again.") from None
        yield
    except Exception:
        with suppress(SwarmgateError):
            await stream.pause(0)
        raise


async def _finish(config: Config, new: MasterKey, clock: Clock) -> Rotated:
    remains = None
    async with open_installation(config, new, clock) as installation:
        if not config.database:
            try:
                await installation.records.rewrite()
            except RecordsError as error:
                remains = str(error)
    return Rotated(Authority(new.derive("audit")).public_key, remains)
