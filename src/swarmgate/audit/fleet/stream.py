"""The audit stream in Redis, who is alive to add to it, and the lease of the one who seals it."""

import hmac
import secrets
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
READ = 256  # batches at a time
_SCRIPT = Script(__package__, "stream")

Item = tuple[bytes, bytes]  # a batch, after its id in the stream


@dataclass(frozen=True)
class SealerLease:
    unbroken: bool  # whether the lease was this process's already
    epoch: str
    alive: frozenset[str]


class AuditStream:
    def __init__(self, link: RedisLink, limits: Limits) -> None:
        self.link = link
        self.source = link.replica
        self.lease = limits.replica_lease
        self.pulse = min(self.lease / 10, limits.redis_timeout / 2)  # seconds between signs of life
        self._most = limits.audit_backlog
        self._last: bytes | None = None

    async def claim(self, key: bytes) -> None:
        """Two fleets on one stream would each discard the other's batches as forged."""
        with suppress(StoreUnavailable):  # a replica may start without Redis
            if not await self.link.run(_SCRIPT, "claim", hmac.digest(key, b"owner", "sha256").hex()):
                raise SwarmgateError(
                    f"Redis at {self.link.address} serves a fleet with another master key. "
                    "Give this one a database number of its own, or empty that one if its fleet is gone."
                )

    async def add(self, batches: Sequence[bytes]) -> bool:
        """In one round trip. False if the stream is full. After `StoreUnavailable` they may or may not be in it."""
        last = await self.link.run(_SCRIPT, "add", micros(self.lease), self._most, values=batches)
        self._last = last or self._last
        return last is not None

    def beat(self) -> None:
        self.link.run(_SCRIPT, "beat", micros(self.lease), hurry=False)

    async def turn(self, dedicated: bool, sealed: Sequence[Item] = (), hurry: bool = False) -> SealerLease | None:
        """Acknowledge what is sealed, and take or renew the lease. A dedicated sealer takes it from a replica."""
        done = [(id.decode(), len(packed)) for id, packed in sealed]
        arguments = (micros(self.lease), int(dedicated), secrets.token_hex(8), done)
        if held := await self.link.run(_SCRIPT, "turn", *arguments, hurry=hurry):
            return SealerLease(bool(held[0]), held[1].decode(), frozenset(each.decode() for each in held[2]))
        return None

    async def resign(self) -> None:
        with suppress(StoreUnavailable):  # then the lease runs out
            await self.link.run(_SCRIPT, "resign")

    async def read(self) -> list[Item]:
        """The oldest batches. Waits a pulse for the first."""
        found = await self._ask(self.link.client.xread({KEY: 0}, count=READ, block=max(1, round(self.pulse * 1000))))
        return [(id, fields.get(b"batch", b"")) for _, items in found for id, fields in items]

    async def holds_own(self) -> bool:
        """Whether something that this process added is still to be sealed."""
        return self._last is not None and bool(await self._ask(self.link.client.xrange(KEY, "-", self._last, count=1)))

    async def _ask(self, command: Any) -> Any:
        try:
            return await command
        except (RedisError, OSError) as error:
            raise StoreUnavailable(f"Redis at {self.link.address} is unavailable: {error}") from None
