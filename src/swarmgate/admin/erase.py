"""Erasing what is stored about a person or a trace: record, delete, forget the names, rewrite the file."""

import os
import re
from functools import partial

from swarmgate.admin.context import Admin
from swarmgate.admin.tokens import Line
from swarmgate.audit import stored
from swarmgate.audit.entry import ERASE
from swarmgate.auth.tokens import ANONYMOUS, ERASED, OPERATOR, SIGNED_IN, Token, Tokens
from swarmgate.errors import SwarmgateError
from swarmgate.operations import operation
from swarmgate.protocol.jsonrpc import Json
from swarmgate.retention import erasure

_POLL = 0.05
_IN_POSTGRES = (
    "PostgreSQL keeps deleted rows in its files until they are rewritten (VACUUM FULL audit_bodies, tokens, "
    "approvals, halts), and in its write-ahead log and standbys until those move on. Redis keeps what passed "
    "through it in its append-only file until that is rewritten (BGREWRITEAOF)."
)
_NOT_REWRITTEN = "The database was not rewritten, so its free pages and its log may still hold what was erased."


@operation("audit/erase", role="admin")
async def erase(
    admin: Admin, owner: Line | None = None, token: Line | None = None, trace: Line | None = None, rewrite: bool = True
) -> Json:
    """`remains` says what is left in the database's files, if anything is."""
    gateway, records = admin.gateway, admin.gateway.installation.records
    if [owner, token, trace].count(None) != 2:
        raise SwarmgateError("Give exactly one of --owner, --token and --trace.")
    if trace and not re.fullmatch(r"[0-9a-f]{32}", trace := trace.lower()):
        raise SwarmgateError("A trace id is 32 hexadecimal digits, as in `swarmgate audit list --json`.")
    tokens = _owned_by(gateway.tokens, owner) if owner else [_named(gateway.tokens, token)] if token else []
    ids = [each.id for each in tokens]
    # A call that has ended by now is recorded ahead of the erasure, and one that has not will store no body.
    gateway.pipeline.recorder.withhold_bodies(gateway.pipeline.running, ids, trace)
    await gateway.peers.ask(erasure.TOPIC, {"tokens": ids, "trace": trace})
    await _record(admin, subject=trace or " ".join(ids), by="trace" if trace else "token")
    await gateway.installation.halts.save()  # Otherwise a halt's reason could be stored after it was erased.
    counts = await erasure.erase(records, erasure.Subject(frozenset(ids), trace))
    await gateway.installation.halts.load()
    for id in ids:
        await gateway.logins.end_all(id)
    await gateway.a2a_tasks.erase(ids, trace)
    if ids:
        await gateway.context.bundle_states.erase(ids)
        reach = await gateway.peers.ask(erasure.STATES_TOPIC, {"tokens": ids})
        admin.warn(reach.warnings("in erasing their bundles' states only when you run this again"))
    # This comes last, so that an erasure that fails half way can be asked for again in the same words.
    await gateway.tokens.forget_names([each for each in tokens if each not in (ANONYMOUS, OPERATOR)])
    await admin.spread("tokens")
    await admin.spread("halts")
    again = f"--trace {trace}" if trace else f"--token {ids[0]}"
    return {"tokens": ids, **counts, "remains": await _rewrite(admin, rewrite, again)}


def _named(tokens: Tokens, name: str) -> Token:
    return {each.id: each for each in (ANONYMOUS, OPERATOR)}.get(name) or tokens.find(name)


def _owned_by(tokens: Tokens, owner: str) -> list[Token]:
    """Signed-in callers choose their names, so two who share one are not taken for the same person."""
    issued = [each for each in tokens.all() if not each.name.startswith(SIGNED_IN) and each.owner != ERASED]
    if owner.startswith(SIGNED_IN):
        return [tokens.find(owner)]
    if found := [each for each in issued if each.owner == owner]:
        return found
    known = {each.owner for each in issued} | {each.name for each in tokens.all() if each.name.startswith(SIGNED_IN)}
    near = sorted(name for name in known if name.removeprefix(SIGNED_IN).casefold() == owner.casefold())
    hint = f"Did you mean {near[0]!r}?" if near else "See: swarmgate token list"
    raise SwarmgateError(f"No token has the owner {owner!r}. {hint}")


async def _record(admin: Admin, **fields: object) -> None:
    """In a fleet, bodies wait in a stream for the sealer. Those ahead of this record are stored once it is."""
    gateway, id = admin.gateway, os.urandom(8).hex()
    records = gateway.installation.records
    last = await records.read(stored.last_id)
    await admin.record(ERASE, erasure=id, **fields)
    try:
        async with gateway.clock.timeout(2 * gateway.limits.replica_lease):
            while not await records.read(partial(erasure.is_recorded, erasure=id, after=last)):
                await gateway.clock.sleep(_POLL)
    except TimeoutError:
        raise SwarmgateError("The fleet's sealer is behind or away, so nothing was erased. Try again later.") from None


async def _rewrite(admin: Admin, wanted: bool, again: str) -> str | None:
    if admin.gateway.config.database:
        return _IN_POSTGRES
    if not wanted:
        return _NOT_REWRITTEN
    try:
        await admin.gateway.installation.records.rewrite()
    except SwarmgateError as error:
        return f"{_NOT_REWRITTEN} {error}. To finish: swarmgate audit erase {again}"
    return None
