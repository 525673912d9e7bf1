"""Starts and stops one process's part in a fleet's audit: its writer, and its candidacy as the sealer."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import dataclass
from pathlib import Path

from swarmgate.audit.fleet import roster
from swarmgate.audit.fleet.batch import Codec
from swarmgate.audit.fleet.election import SealerElection
from swarmgate.audit.fleet.fence import share_primary
from swarmgate.audit.fleet.spool import Spool
from swarmgate.audit.fleet.stream import AuditStream
from swarmgate.audit.fleet.writer import StreamAuditWriter
from swarmgate.audit.sealer import Sealer
from swarmgate.clock import Clock
from swarmgate.config.limits import Limits
from swarmgate.errors import SwarmgateError
from swarmgate.storage.records import Records
from swarmgate.storage.redis import StoreUnavailable
from swarmgate.storage.redis.link import RedisLink

_POLL_SECONDS = 0.02


@dataclass(frozen=True)
class Member:
    stream: AuditStream
    sender: StreamAuditWriter
    candidate: SealerElection

    async def sealed(self) -> None:
        """Wait, with no time limit, until everything that the ledger has made durable is in the chains."""
        while self.sender.spool.size or self.sender.copies or await self.stream.has_unsealed_batches():
            await asyncio.sleep(_POLL_SECONDS)
            if self.sender.copies:
                await self.sender.drain()


@asynccontextmanager
async def join(
    link: RedisLink,
    records: Records,
    sealer: Sealer,
    key: bytes,
    folder: Path,
    clock: Clock,
    limits: Limits,
    former: Sequence[bytes] = (),
) -> AsyncIterator[Member]:
    """Take part in the fleet's audit. A command is a candidate too, so its records are sealed when no replica runs.

    `former` are the keys from before each rotation. What this folder spooled under them is sent on, and nothing else.
    """
    stream, codec = AuditStream(link, limits), Codec(key)
    await stream.claim(key, former)
    with closing(Spool(folder)) as spool:
        if former and spool.size:
            await spool.repack(lambda packed: codec.repack(packed, former))
        sender = StreamAuditWriter(stream, spool, codec, clock, limits)
        member = Member(stream, sender, SealerElection(stream, records, sealer, codec, clock, dedicated=False))
        await records.write(lambda connection: roster.add(connection, stream.source))
        async with _run_election(stream, records, member.candidate):
            maintenance = asyncio.create_task(sender.maintain())
            try:
                yield member
            finally:
                await sender.stop(maintenance)
                if not sender.obstacle and not member.candidate.failure:
                    with suppress(TimeoutError, StoreUnavailable):
                        await asyncio.wait_for(member.sealed(), limits.redis_timeout)
                if not spool.size:
                    with suppress(SwarmgateError):  # The chain then gets a gap although nothing is missing.
                        await records.write(lambda connection: roster.remove(connection, stream.source))


@asynccontextmanager
async def seal_alone(
    link: RedisLink,
    records: Records,
    sealer: Sealer,
    key: bytes,
    clock: Clock,
    limits: Limits,
    former: Sequence[bytes] = (),
) -> AsyncIterator[SealerElection]:
    """Run as a dedicated sealer, which takes the lease from any replica and sends no entries itself."""
    stream = AuditStream(link, limits)
    await stream.claim(key, former)
    async with _run_election(
        stream, records, candidate := SealerElection(stream, records, sealer, Codec(key), clock, dedicated=True)
    ):
        yield candidate


@asynccontextmanager
async def _run_election(stream: AuditStream, records: Records, candidate: SealerElection) -> AsyncIterator[None]:
    running = asyncio.create_task(candidate.run())
    fence = asyncio.create_task(share_primary(stream.link.primary, records, stream.heartbeat_interval))
    try:
        yield
    finally:
        fence.cancel()
        while running.cancel():  # The driver can swallow a cancellation that coincides with its own timeout.
            await asyncio.wait([running], timeout=stream.heartbeat_interval)
        await stream.resign()
        await asyncio.wait([fence])
