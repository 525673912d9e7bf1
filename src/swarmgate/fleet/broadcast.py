"""Messages between the replicas of a fleet: to all of them, or to one."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True)
class BroadcastBatch:
    """The result of one read."""

    messages: Sequence[bytes]  # Each sender's messages are in the order in which it sent them.
    present: frozenset[str]  # These other replicas have read within their lease.
    gap: bool  # This is true if messages to all were lost before these.


class Broadcast(Protocol):
    """A channel between replicas.

    Each operation may raise `StoreUnavailable`. Sending begins at once, whether or not the reply is awaited.
    """

    @property
    def replica(self) -> str:
        """This replica's name, which is empty for a single gateway."""

    def post(self, message: bytes) -> asyncio.Future[list[bytes]]:
        """Send a message to all other replicas. The reply names those that are present."""

    def send(self, replica: str, message: bytes) -> asyncio.Future[int]:
        """Send a message to one replica. The reply is 0 if that replica is not present, or its inbox is full."""

    async def read(self) -> BroadcastBatch:
        """Return the new messages, waiting only briefly for any.

        Reading is what makes a replica present. Its first read skips the messages to all that were sent before.
        """

    async def leave(self) -> None: ...


class NoBroadcast:
    """The broadcast of a single gateway, which has no other replica to talk to."""

    replica = ""

    def post(self, message: bytes) -> asyncio.Future[list[bytes]]:
        (nobody := asyncio.Future[list[bytes]]()).set_result([])
        return nobody

    def send(self, replica: str, message: bytes) -> asyncio.Future[int]:
        (absent := asyncio.Future[int]()).set_result(0)
        return absent

    async def read(self) -> BroadcastBatch:
        return await asyncio.Future[BroadcastBatch]()

    async def leave(self) -> None:
        """Do nothing, since there is no replica to tell."""
