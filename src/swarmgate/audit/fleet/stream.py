"""The audit stream in Redis, with the heartbeats of its sources and the lease of its sealer."""

import hmac
import secrets
from bisect import bisect_left
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from redis.exceptions import RedisError

from swarmgate.config.limits import Limits
from swarmgate.errors import SwarmgateError
from swarmgate.storage.redis import StoreUnavailable
from swarmgate.storage.redis.link import RedisLink
from swarmgate.storage.redis.script import PREFIX, Script, micros

KEY = f"{PREFIX}audit:events"
READ_BATCHES = 256
_SCRIPT = Script(__package__, "first_release", "stream")

Item = tuple[bytes, bytes]  # An item is an id in the stream and the packed batch.


class PrimaryChanged(Exception):
    """Redis has failed over or restarted since the given primary, so earlier batches may be missing."""


@dataclass(frozen=True)
class Added:
    """Where batches went. Every primary has its own order of ids."""

    primary: int
    last_id: tuple[int, ...]
    is_replicated: bool


@dataclass(frozen=True)
class SealerLease:
    renewed: bool  # This is true if the process already held the lease.
    epoch: str
    alive: frozenset[str]


def _fingerprints(*keys: bytes) -> list[str]:
    return [hmac.digest(each, b"owner", "sha256").hex() for each in keys]


class AuditStream:
    def __init__(self, link: RedisLink, limits: Limits) -> None:
        self.link = link
        self.source = link.replica
        self.lease = limits.replica_lease
        self.heartbeat_interval = min(self.lease / 10, limits.redis_timeout / 2)
        self._max_bytes = limits.audit_backlog
        self._last_id: bytes | None = None
        self._keys: list[str] = []
        # This process has paused and emptied the stream in order to rotate the master key. It then expects the records
        # to refuse its own key, and has nothing left to seal.
        self.is_rotating = False

    async def claim(self, key: bytes, former: Sequence[bytes] = ()) -> None:
        """Tie the stream to this fleet's key, also if one of its former keys has it.

        Two fleets on one stream would each discard the other's batches as forged.
        """
        self._keys = _fingerprints(key, *former)
        with suppress(StoreUnavailable):  # A replica may start without Redis.
            if not await self.link.run(_SCRIPT, "claim", self._keys):
                raise self._taken()

    async def check_claim(self, key: bytes, former: Sequence[bytes] = ()) -> None:
        """Raise what `claim` would, or `StoreUnavailable`, and change nothing."""
        if (owner := await self.link.run(_SCRIPT, "owner")) and owner.decode() not in _fingerprints(key, *former):
            raise self._taken()

    def _taken(self) -> SwarmgateError:
        return SwarmgateError(
            f"Redis at {self.link.address} serves a fleet with another master key. "
            "Give this one a database number of its own, or empty that one if its fleet is gone."
        )

    async def pause(self, seconds: float) -> int:
        """Have the stream count as full for a time, or until a new key claims it. Return its number of batches."""
        batches = int(await self.link.run(_SCRIPT, "pause", micros(seconds)))
        self.is_rotating = seconds > 0 and not batches
        return batches

    async def add(self, batches: Sequence[bytes], after: Added | None = None) -> Added | None:
        """Append batches in one round trip, or return None if the stream is full.

        After `StoreUnavailable`, they may or may not be in the stream. If the batches of `after` went to another
        primary, this appends nothing and raises `PrimaryChanged`.
        """
        arguments = micros(self.lease), self._max_bytes, after.primary if after else False, self._keys
        if (last := await self.link.run(_SCRIPT, "add", *arguments, values=batches)) is None:
            return None
        added = Added(self.link.primary.since, _parse_id(last), self.link.primary.is_replicated)
        self._last_id = last
        return added

    async def count_sealed(self, sent: Sequence[Added]) -> int:
        """Return how many of these, from the first on, have been sealed. Raises `PrimaryChanged`."""
        if (oldest := await self.link.run(_SCRIPT, "oldest", sent[0].primary)) is None:
            return len(sent)
        return bisect_left(sent, _parse_id(oldest), key=lambda each: each.last_id)

    def heartbeat(self) -> None:
        self.link.run(_SCRIPT, "beat", micros(self.lease), urgent=False)

    async def take_lease(
        self, dedicated: bool, sealed: Sequence[Item] = (), urgent: bool = False
    ) -> SealerLease | None:
        """Acknowledge what is sealed, and take or renew the lease. A dedicated sealer takes it from a replica."""
        done = [(id.decode(), len(packed)) for id, packed in sealed]
        arguments = (micros(self.lease), int(dedicated), secrets.token_hex(8), done, self._keys)
        if held := await self.link.run(_SCRIPT, "turn", *arguments, urgent=urgent):
            return SealerLease(bool(held[0]), held[1].decode(), frozenset(each.decode() for each in held[2]))
        return None

    async def resign(self) -> None:
        with suppress(StoreUnavailable):  # The lease then expires by itself.
            await self.link.run(_SCRIPT, "resign")

    async def read(self) -> list[Item]:
        """Return the oldest batches, waiting up to one heartbeat interval for the first."""
        found = await self._call(
            self.link.client.xread({KEY: 0}, count=READ_BATCHES, block=max(1, round(self.heartbeat_interval * 1000)))
        )
        return [(id, fields.get(b"batch", b"")) for _, items in found for id, fields in items]

    async def has_unsealed_batches(self) -> bool:
        """Return whether a batch that this process added is still in the stream."""
        return self._last_id is not None and bool(
            await self._call(self.link.client.xrange(KEY, "-", self._last_id, count=1))
        )

    async def _call(self, command: Any) -> Any:
        try:
            return await command
        except (RedisError, OSError) as error:
            raise StoreUnavailable(f"Redis at {self.link.address} is unavailable: {error}") from None


def _parse_id(reply: bytes) -> tuple[int, ...]:
    if reply == b"changed":
        raise PrimaryChanged
    return tuple(map(int, reply.split(b"-")))
