"""The replica's side of the shared-state store. It encodes keys for the script, waits for claims and renews leases."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import dataclass
from itertools import count
from typing import Any

import msgspec

from swarmgate.capacity.calls import Waiting
from swarmgate.clock import Timer
from swarmgate.config.limits import Limits
from swarmgate.guards.shared_state.keys import Key, is_concrete
from swarmgate.guards.shared_state.store import Author, Busy, Conflict, Doubt, Hold, Place, Read, Stale, Write
from swarmgate.guards.shared_state.store.line import BEHIND_SCRIPTS, FADING, MARGIN
from swarmgate.pipeline.call import Seen
from swarmgate.storage.records import Records, RecordsError, named_values
from swarmgate.storage.redis import StoreUnavailable
from swarmgate.storage.redis.link import RedisLink
from swarmgate.storage.redis.notifier import WAITING, Notifier
from swarmgate.storage.redis.script import Script, key_hash, micros

_PARTS = ("keys", "index", "changes", "views", "claims", "turns", "operations")
_SCRIPT = Script(__package__, *_PARTS, uses=("leases",))
# The records keep the epoch under this name, so that a replica which starts after Redis has lost its data can tell.
_EPOCH = "shared_state_epoch"


def _script_limits(limits: Limits) -> dict[str, float]:
    return {
        "keys": limits.state_keys,
        "reads": limits.state_reads,
        "reads_per_agent": limits.reads_per_agent,
        "line": limits.calls_waiting,
        "lease": micros(limits.replica_lease),
        "turn_length": micros(limits.turn_length),
        "turn_max": micros(limits.turn_max),
        "turn_wait": micros(limits.turn_wait),
        "margin": MARGIN,
        "fading": FADING,
    }


def _encode_key(key: Key) -> str:
    return ".".join(key) + "."


def _encode_author(author: Author) -> str:
    return msgspec.json.encode(author).decode()


def _decode_conflict(key: bytes, author: bytes) -> Conflict:
    return Conflict(_decode_key(key), msgspec.json.decode(author, type=Author) if author else None)


def _decode_key(key: bytes) -> Key:
    return tuple(key.decode().split(".")[:-1])


def _decode_place(key: bytes, position: int, turn: int) -> Place:
    return Place(_decode_key(key), position, turn / 1e6)


def _decode_stale(conflicts: list[list[bytes]], place: list[Any]) -> Stale:
    return Stale([_decode_conflict(*each) for each in conflicts], _decode_place(*place))


def _encode_reads(seen: Sequence[Seen]) -> list[tuple[str, int, bool, str]]:
    return [
        (_encode_key(each.key), each.version, each.complete and not is_concrete(each.key), each.stamp) for each in seen
    ]


def _encode_claim(id: str, write: Write) -> dict[str, object]:
    return {
        "id": id,
        "agent": key_hash(write.agent),
        "author": _encode_author(write.author),
        "wants": [(_encode_key(key), is_exclusive) for key, is_exclusive in write.wants.items()],
        "changes": [_encode_key(key) for key in write.changes],
        "basis": [(_encode_key(key), version) for key, version in write.basis.items()],
        "checked": [(_encode_key(key),) for key in write.checked],
        "call_id": write.call_id,
        "doubt": micros(write.doubt),
        "script_of": [key_hash(owner) for owner in write.script_of],
        "behind": 0 if write.script_of else BEHIND_SCRIPTS,
    }


@dataclass(slots=True)
class _LeasedWrite:
    write: Write
    claim: dict[str, object]
    renewed: float  # This is when the replica last asked for renewal, which is before Redis began to count the lease.
    is_granted: bool = False
    was_lost: bool = False  # If so, others may have written meanwhile, even if the claim has been restored.


@dataclass(slots=True)
class _OwnDoubt:
    """A write in doubt that this replica sent. Redis ends it without the replica, but may lose it."""

    claim: dict[str, object]
    ends: float
    version: int  # Redis had the claim at this version, so an epoch that begins later may not.
    timer: Timer


class RedisState:
    def __init__(self, link: RedisLink, limits: Limits, records: Records | None = None) -> None:
        self._records = records
        self._epoch = self._stored_epoch = 0
        self._link = link
        self._notifier = Notifier(link)
        self._limits = limits
        self._script_limits = _script_limits(limits)
        self._numbers = count(1)
        self._writes: dict[int, _LeasedWrite] = {}  # These writes are either held or waiting.
        self._doubts: dict[str, _OwnDoubt] = {}  # These are by the id of the call.
        self._readers: Counter[str] = Counter()  # This counts the reads that wait for each turn.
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
        """Renew every claim in one operation, and wake each waiter whose notification may have been lost."""
        self._script_limits = _script_limits(self._limits)  # A reload may have changed them.
        writes, asked = dict(self._writes), self._link.clock.now()
        ids = [*map(self._id, writes), *self._readers]

        def note(reply: asyncio.Future[Any]) -> None:
            if reply.exception():
                self._notifier.notify_all()
                return
            version, epoch, states = reply.result()
            self._note_version(version)
            self._epoch = epoch
            for (ticket, leased), state in zip(writes.items(), states, strict=False):
                leased.renewed, leased.was_lost = asked, leased.was_lost or state == b"gone"
                if state == b"gone" and leased.is_granted and ticket in self._writes:
                    self._run("restore", leased.claim)
            for id, state in zip(ids, states, strict=True):
                if state != WAITING:
                    self._notifier.notify(id)
            for doubt in self._doubts.values():
                if doubt.version < epoch:
                    doubt.version = version
                    self._run_or_defer("doubt", doubt.claim, micros(doubt.ends - asked))

        self._run("renew", ids, urgent=False).add_done_callback(note)

    def is_held(self, hold: Hold) -> bool:
        leased = self._writes[hold.ticket]
        return not leased.was_lost and self._link.clock.now() < leased.renewed + self._limits.replica_lease

    async def _wait(
        self,
        id: str,
        timeout: float,
        waiting: Waiting,
        begin: Awaitable[Any],
        retry: Callable[[bool], Awaitable[Any]],
    ) -> Any:
        """Wait for a claim, and enter `waiting` only if Redis's first reply is that the claim has to."""
        with ExitStack() as stack:

            async def first_reply() -> Any:
                if (reply := await begin) == WAITING:
                    stack.enter_context(waiting())
                return reply

            return await self._notifier.wait(id, timeout, first_reply, retry)

    async def begin_read(self, agent: str, keys: Sequence[Key], waiting: Waiting = nullcontext) -> int | Place:
        name, asked = key_hash(agent), [(_encode_key(key),) for key in keys]
        self._readers[id := f"turn:{name}"] += 1
        try:
            verdict, found, *turn = await self._wait(
                id,
                self._limits.turn_wait,
                waiting,
                self._run("begin_read", name, asked),
                lambda is_last: self._run("await_turn", name, asked, is_last),
            )
        except BaseException:
            self._run("give_up", name)  # If this fails too, the lease expires.
            raise
        finally:
            self._readers[id] -= 1
            if not self._readers[id]:
                del self._readers[id]
        if turn:
            self._end_turn_in(turn[1] / 1e6, name, turn[0])
        return _decode_place(*found) if verdict == b"queued" else self._note_version(found)

    def _end_turn_in(self, delay: float, name: str, ends: int) -> None:
        """End a turn on time. Its lease would end it too, but only at the next renewal."""

        def end() -> None:
            del self._turn_ends[name]
            self._run("end_turn", name, ends)

        if earlier := self._turn_ends.get(name):
            earlier.cancel()
        self._turn_ends[name] = self._link.clock.call_later(max(delay, 0), end)

    async def recall(self, name: str, keys: Sequence[Key], earliest: bool = False) -> dict[Key, Read]:
        reads = await self._run("recall", key_hash(name), [_encode_key(key) for key in keys], earliest)
        return {key: Read(read[0], read[1], read[2].decode()) for key, read in zip(keys, reads, strict=True) if read}

    async def remember(self, name: str, seen: Sequence[Seen]) -> None:
        await self._run("remember", key_hash(name), _encode_reads(seen))

    async def hold(self, write: Write, waiting: Waiting = nullcontext) -> Hold | Stale | Busy:
        claim = _encode_claim(id := self._id(ticket := next(self._numbers)), write)
        leased = self._writes[ticket] = _LeasedWrite(write, claim, self._link.clock.now())
        try:
            verdict, *detail = await self._wait(
                id,
                self._limits.state_wait,
                waiting,
                self._run("hold", claim),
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
            return _decode_stale(*detail)
        if verdict == b"busy":
            conflict, place, left = detail
            return Busy(_decode_conflict(*conflict), place and _decode_place(*place), left and left / 1e6)
        raise StoreUnavailable(f"Redis at {self._link.address} lost a write's place while it waited.")

    async def join_line(self, write: Write, changed: Mapping[Key, int]) -> Stale:
        reads = [(_encode_key(key), version) for key, version in changed.items()]
        return _decode_stale(*await self._run("join_line", _encode_claim(self._id(next(self._numbers)), write), reads))

    async def release(self, hold: Hold, sent: bool, changes: Sequence[Key] | None = None) -> int | None:
        leased = self._writes.pop(hold.ticket)
        claim = leased.claim
        changed = claim["changes"] if changes is None else [_encode_key(key) for key in changes]
        version = await self._run_or_defer("release", claim["id"], sent, changed, claim["author"])
        return self._note_version(version) if version and not leased.was_lost else None

    async def doubt(self, hold: Hold) -> None:
        leased, clock = self._writes.pop(hold.ticket), self._link.clock
        call_id, length = leased.write.call_id, leased.write.doubt

        def end() -> None:  # The lease would end it too, but only at the next renewal.
            del self._doubts[call_id]
            self._run_or_defer("end_doubt", call_id)

        timer = clock.call_later(length, end)
        self._doubts[call_id] = _OwnDoubt(leased.claim, clock.now() + length, self._highest_version, timer)
        await self._run_or_defer("doubt", leased.claim, micros(length))

    async def doubts(self) -> list[Doubt]:
        return [
            Doubt(call_id.decode(), msgspec.json.decode(author, type=Author), list(map(_decode_key, keys)), left / 1e6)
            for call_id, author, keys, left in await self._run("doubts") or ()
        ]

    async def end_doubt(self, call_id: str) -> bool:
        return bool(await self._run("end_doubt", call_id))

    async def observe(self, agent: str, seen: Sequence[Seen]) -> None:
        await self._run("observe", key_hash(agent), _encode_reads(seen))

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
        if self._records and (epoch := self._epoch) > self._stored_epoch:
            with suppress(RecordsError):  # The next sweep tries again.
                await self._records.write(lambda connection: named_values.raise_to(connection, _EPOCH, epoch))
                self._stored_epoch = epoch

    async def make_durable(self, call_id: str) -> None:
        """Redis has made the holds durable before it granted them."""

    async def load(self) -> None:
        """Tell Redis which epoch the fleet has been in. Redis itself puts a dead replica's writes in doubt."""
        if self._records:
            self._stored_epoch = await self._records.read(lambda connection: named_values.number(connection, _EPOCH))
            await self._link.run_or_defer(_SCRIPT, "renew", [], self._stored_epoch, self._script_limits)

    def close(self) -> None:
        for timer in (*self._turn_ends.values(), *(doubt.timer for doubt in self._doubts.values())):
            timer.cancel()
