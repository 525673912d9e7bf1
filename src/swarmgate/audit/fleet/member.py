"""One process's part in a fleet's audit, from its start to its end."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import dataclass
from pathlib import Path

from swarmgate.audit.fleet.batch import Codec
from swarmgate.audit.fleet.election import SealerElection
from swarmgate.audit.fleet.sender import StreamAuditWriter
from swarmgate.audit.fleet.spool import Spool
from swarmgate.audit.fleet.stream import AuditStream
from swarmgate.audit.sealer import Sealer
from swarmgate.clock import Clock
from swarmgate.config.limits import Limits
from swarmgate.storage.records import Records
from swarmgate.storage.redis import StoreUnavailable
from swarmgate.storage.redis.link import RedisLink

_BETWEEN_LOOKS = 0.02  # seconds


@dataclass(frozen=True)
class Member:
    stream: AuditStream
    sender: StreamAuditWriter
    candidate: SealerElection

    async def sealed(self) -> None:
        """Wait, however long it takes, until all that the ledger has made durable is in the chains."""
        while self.sender.spool.size or await self.stream.holds_own():
            await asyncio.sleep(_BETWEEN_LOOKS)


@asynccontextmanager
async def join(
    link: RedisLink, records: Records, sealer: Sealer, key: bytes, folder: Path, clock: Clock, limits: Limits
) -> AsyncIterator[Member]:
    """A command stands for election too, so that its records are sealed when no replica runs."""
    stream, codec = AuditStream(link, limits), Codec(key)
    await stream.claim(key)
    with closing(Spool(folder)) as spool:
        sender = StreamAuditWriter(stream, spool, codec, clock, limits)
        member = Member(stream, sender, SealerElection(stream, records, sealer, codec, clock, dedicated=False))
        async with _standing(stream, member.candidate):
            keeping_up = asyncio.create_task(sender.keep_up())
            try:
                yield member
            finally:
                await sender.stop(keeping_up)
                if not sender.obstacle and not member.candidate.failure:
                    with suppress(TimeoutError, StoreUnavailable):
                        await asyncio.wait_for(member.sealed(), limits.redis_timeout)


@asynccontextmanager
async def seal_alone(
    link: RedisLink, records: Records, sealer: Sealer, key: bytes, clock: Clock, limits: Limits
) -> AsyncIterator[SealerElection]:
    stream = AuditStream(link, limits)
    await stream.claim(key)
    async with _standing(
        stream, candidate := SealerElection(stream, records, sealer, Codec(key), clock, dedicated=True)
    ):
        yield candidate


@asynccontextmanager
async def _standing(stream: AuditStream, candidate: SealerElection) -> AsyncIterator[None]:
    running = asyncio.create_task(candidate.run())
    try:
        yield
    finally:
        while running.cancel():  # the driver can swallow a cancellation that meets its own timeout
            await asyncio.wait([running], timeout=stream.pulse)
        await stream.resign()
