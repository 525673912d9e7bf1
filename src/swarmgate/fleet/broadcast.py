"""Messages between the replicas of a fleet: to all of them, or to one."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True)
class BroadcastMessage:
    messages: Sequence[bytes]  # in the order in which each sender sent them
    present: frozenset[str]  # the other replicas that have read within their lease
    gap: bool  # messages to all were lost before these


class Broadcast(Protocol):
    """Each operation may raise `LiveUnavailable`. Sending begins at once, whether or not the reply is awaited."""

    @property
    def replica(self) -> str:
        """This one's name, which is empty if it is alone."""

    def post(self, message: bytes) -> asyncio.Future[list[bytes]]:
        """To all others. The reply names those that are present."""

    def send(self, replica: str, message: bytes) -> asyncio.Future[int]:
        """To one. The reply is 0 if that one is not present, or has too much left to read."""

    async def read(self) -> BroadcastMessage:
        """Waits a moment at most. Reading is what makes a replica present, and its first read begins at the end."""

    async def leave(self) -> None: ...


class NoBroadcast:
    replica = ""

    def post(self, message: bytes) -> asyncio.Future[list[bytes]]:
        (nobody := asyncio.Future[list[bytes]]()).set_result([])
        return nobody

    def send(self, replica: str, message: bytes) -> asyncio.Future[int]:
        (absent := asyncio.Future[int]()).set_result(0)
        return absent

    async def read(self) -> BroadcastMessage:
        return await asyncio.Future[BroadcastMessage]()

    async def leave(self) -> None:
        """Nobody would notice."""
