"""Verifying the stored chains, and the gateway's part in `swarmgate audit archive`, before and after its file."""

import asyncio
from collections.abc import Sequence
from functools import partial

import msgspec

from swarmgate.admin.context import Admin
from swarmgate.audit import stored
from swarmgate.audit.lines import Checkpoint, CheckpointLine, KeyLine, Line
from swarmgate.audit.verify import VerificationError, checkpoints_in, public_key, verify_stored
from swarmgate.errors import SwarmgateError
from swarmgate.operations import operation
from swarmgate.protocol.jsonrpc import Json
from swarmgate.retention import archive


@operation("audit/prepare_archive", role="admin")
async def prepare(admin: Admin) -> Json:
    """For `swarmgate audit archive`: finish an interrupted removal, and let the reports read every record."""
    records = admin.gateway.installation.records
    if lines := await records.read(stored.start_lines):
        await archive.delete_archived(records, _verified(admin, lines).archived)
    await admin.gateway.indexer.maintain()
    return {}


@operation("audit/remove_archived", role="admin")
async def remove(admin: Admin, lines: list[Json], rewrite: bool = False) -> Json:
    """For `swarmgate audit archive`: remove the records that an archive holds. `lines` are its last two."""
    records, sinks = admin.gateway.installation.records, list(admin.gateway.config.audit.sinks)
    try:
        closing = msgspec.convert(lines, tuple[KeyLine, CheckpointLine])
    except msgspec.ValidationError as error:
        raise SwarmgateError(f"lines: these are not an archive's last key and its checkpoint: {error}") from None
    end = _verified(admin, closing)
    count = await records.read(partial(archive.count_removable, end=end, sinks=sinks))
    await admin.record("audit.archive", records=count, heads=msgspec.to_builtins(end.heads))
    await records.write(partial(archive.move_start, lines=closing, end=end, sinks=sinks))
    await archive.delete_archived(records, end.archived)
    if rewrite and not admin.gateway.config.database:
        try:
            await records.rewrite()
        except SwarmgateError as error:
            admin.warn([f"The records were removed, but the database has not shrunk. {error}."])
    return {"records": count}


def _verified(admin: Admin, lines: Sequence[Line]) -> Checkpoint:
    master = public_key(admin.gateway.installation.authority.public_key)
    return checkpoints_in((("The archive's end", line) for line in lines), master, "the archive")[0]


@operation("audit/verify", role="viewer")
async def verify(admin: Admin) -> Json:
    """Check every stored record and body, and record the verdict. It takes time in proportion to the records."""
    installation = admin.gateway.installation
    master = public_key(installation.authority.public_key)

    def check() -> Json:
        with installation.records.transaction(long=True) as connection:
            try:
                found = verify_stored(stored.keys(connection), stored.records(connection, bodies=True), master)
            except VerificationError as unsound:
                return {"sound": False, "problem": str(unsound)}
        return {"sound": True, "records": sum(found.counts.values())}

    verdict = await asyncio.to_thread(check)
    await admin.record("audit.verify", **verdict)
    return verdict
