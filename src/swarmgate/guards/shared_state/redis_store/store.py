"""The replica's side of the shared-state store. It encodes keys for the script, waits for claims and renews leases."""

import asyncio
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from typing import Any

import msgspec

from swarmgate.clock import Timer
from swarmgate.config.limits import Limits
from swarmgate.guards.shared_state.keys import Key, is_concrete
from swarmgate.guards.shared_state.store import Author, Busy, Conflict, Hold, Stale, Write
from swarmgate.pipeline.call import Seen
from swarmgate.storage.redis import StoreUnavailable
from swarmgate.storage.redis.link import RedisLink
from swarmgate.storage.redis.notifier import Notifier
from swarmgate.storage.redis.script import Script, key_hash, micros

_PARTS = ("keys", "index", "changes", "views", "claims", "turns", "operations")
_SCRIPT = Script(__package__, *_PARTS, uses=("leases",))


def _encode_key(key: Key) -> str:
    return ".".join(key) + "."


def _encode_author(author: Author) -> str:
    return msgspec.json.encode(author).decode()


def _decode_conflict(key: bytes, author: bytes) -> Conflict:
    return Conflict(tuple(key.decode().split(".")[:-1]), msgspec.json.decode(author, type=Author) if author else None)


@dataclass(slots=True)
class _LeasedWrite:
    claim: dict[str, object]
    renewed: float  # This is when the replica last asked for renewal, which is before Redis began to count the lease.
    is_granted: bool = False
    was_lost: bool = False  # If so, others may have written meanwhile, even if the claim has been restored.


class RedisState:
    def __init__(self, link: RedisLink, notifier: Notifier, limits: Limits) -> None:
        self._link = link
        self._notifier = notifier
        self._limits = limits
        self._script_limits = {
            "keys": limits.state_keys,
            "reads": limits.state_reads,
            "reads_per_agent": limits.reads_per_agent,
            "line": limits.calls_in_flight,
            "lease": micros(limits.replica_lease),
            "turn_length": micros(limits.turn_length),
        }
        self._numbers = count(1)
        self._writes: dict[int, _LeasedWrite] = {}  # These writes are either held or waiting.
        self._turn_ends: dict[str, Timer] = {}
        self._highest_version = 0  # The script compares this with its counter, to detect that Redis has lost changes.

    def _run(self, operation: str, *arguments: object, urgent: bool = True) -> asyncio.Future[Any]:
        return self._link.run(_SCRIPT, operation, *arguments, self._highest_version, self._script_limits, urgent=urgent)

    def _run_or_defer(self, operation: str, *arguments: object) -> asyncio.Future[Any]:
        return self._link.run_or_defer(_SCRIPT, operation, *arguments, self._highest_version, self._script_limits)

    def _note_version(self, version: int) -> int:
        self._highest_version = max(self._highest_version, version)
        return version

    def _id(self, ticket: int) -> str:
        return f"hold:{self._link.replica}:{ticket}"

    def renew(self) -> None:
        writes, asked = dict(self._writes), self._link.clock.now()

        def note(reply: asyncio.Future[Any]) -> None:
            if reply.exception():
                return
            version, standing = reply.result()
            self._note_version(version)
            for (ticket, leased), stands in zip(writes.items(), standing, strict=True):
                leased.renewed, leased.was_lost = asked, leased.was_lost or not stands
                if not stands and leased.is_granted and ticket in self._writes:
                    self._run("restore", leased.claim)

        self._run("renew", [self._id(ticket) for ticket in writes], urgent=False).add_done_callback(note)

    def is_held(self, hold: Hold) -> bool:
        leased = self._writes[hold.ticket]
        return not leased.was_lost and self._link.clock.now() < leased.renewed + self._limits.replica_lease

    async def begin_read(self, agent: str, keys: Sequence[Key]) -> int:
        name, asked = key_hash(agent), [(_encode_key(key),) for key in keys]
        try:
            reply = await self._notifier.wait(
                f"turn:{name}",
                self._limits.turn_wait,
                lambda: self._run("begin_read", name, asked),
                lambda is_last: self._run("await_turn", name, asked, is_last),
            )
        except asyncio.CancelledError:
            self._run("await_turn", name, asked, True)
            raise
        if turn := reply[1:]:
            self._end_turn_in(turn[1] / 1e6, name, turn[0])
        return self._note_version(reply[0])

    def _end_turn_in(self, delay: float, name: str, ticket: int) -> None:
        """End a turn on time. Its lease would end it too, but only at the next renewal."""

        def end() -> None:
            del self._turn_ends[name]
            self._run("end_turn", name, ticket)

        if earlier := self._turn_ends.get(name):
            earlier.cancel()
        self._turn_ends[name] = self._link.clock.call_later(max(delay, 0), end)

    async def basis(self, agent: str, keys: Sequence[Key]) -> dict[Key, int]:
        versions = await self._run("basis", key_hash(agent), [_encode_key(key) for key in keys])
        return {key: version for key, version in zip(keys, versions, strict=True) if version is not None}

    async def hold(self, write: Write) -> Hold | Stale | Busy:
        id = self._id(ticket := next(self._numbers))
        wants = dict.fromkeys(write.shared, False) | dict.fromkeys(write.exclusive, True)
        claim: dict[str, object] = {
            "id": id,
            "agent": key_hash(write.agent),
            "author": _encode_author(write.author),
            "wants": [(_encode_key(key), is_exclusive) for key, is_exclusive in wants.items()],
            "changes": [_encode_key(key) for key in write.changes],
            "basis": [(_encode_key(key), version) for key, version in write.basis.items()],
        }
        leased = self._writes[ticket] = _LeasedWrite(claim, self._link.clock.now())
        try:
            verdict, *detail = await self._notifier.wait(
                id,
                self._limits.state_wait,
                lambda: self._run("hold", claim),
                lambda is_last: self._run("await_hold", id, is_last),
            )
        except BaseException:
            del self._writes[ticket]
            self._run("release", id, False, (), "")  # If this fails too, the lease expires.
            raise
        if verdict == b"held":
            leased.is_granted = True
            return Hold(ticket, self._note_version(detail[0]))
        del self._writes[ticket]
        if verdict == b"stale":
            return Stale([_decode_conflict(*each) for each in detail[0]])
        if verdict == b"busy":
            return Busy(_decode_conflict(*detail[0]))
        raise StoreUnavailable(f"Redis at {self._link.address} lost a write's place while it waited.")

    async def release(self, hold: Hold, sent: bool) -> int | None:
        leased = self._writes.pop(hold.ticket)
        claim = leased.claim
        version = await self._run_or_defer("release", claim["id"], sent, claim["changes"], claim["author"])
        return self._note_version(version) if version and not leased.was_lost else None

    async def observe(self, agent: str, seen: Sequence[Seen]) -> None:
        reads = [(_encode_key(each.key), each.version, each.complete and not is_concrete(each.key)) for each in seen]
        await self._run("observe", key_hash(agent), reads)

    def prefetch_notices(self, agent: str) -> Callable[[], bool]:
        reply = self._run("has_notices", key_hash(agent), urgent=False)
        return lambda: not reply.done() or (not reply.exception() and bool(reply.result()))

    async def take_notices(self, agent: str, refreshed: Collection[Key]) -> list[Conflict]:
        notices = await self._run("take_notices", key_hash(agent))
        conflicts = (_decode_conflict(key, author) for key, author in zip(notices[::2], notices[1::2], strict=True))
        return [each for each in conflicts if each.key not in refreshed]

    async def stale(self, agent: str, latest: int) -> list[Conflict]:
        return [_decode_conflict(*each) for each in await self._run("stale", key_hash(agent), latest)]

    async def forget(self, agent: str) -> None:
        await self._run_or_defer("forget", key_hash(agent))

    async def sweep(self) -> None:
        with suppress(StoreUnavailable):
            await self._run("sweep", micros(self._limits.line_wait))
