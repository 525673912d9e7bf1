"""What a bundle may ask of the host. Whoever starts an isolate supplies it."""

from dataclasses import dataclass
from typing import Protocol

from swarmgate.protocol.trace import Trace


@dataclass(frozen=True)
class Fetch:
    method: str
    url: str
    headers: list[tuple[str, str]]
    body: bytes
    redirect: str  # "follow", "manual" or "error"
    trace: Trace | None  # of the call that made it


@dataclass(frozen=True)
class Fetched:
    status: int
    url: str  # after redirects
    headers: list[tuple[str, str]]
    body: bytes


class FetchFailed(Exception):
    """The bundle is shown the code and the message, so the message is written for it: never another exception's."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


class Effects(Protocol):
    async def fetch(self, request: Fetch) -> Fetched: ...

    def log(self, level: str, text: str) -> None: ...

    def keep_state(self, state: str) -> None:
        """The bundle's state as JSON, whenever a call has changed it."""
