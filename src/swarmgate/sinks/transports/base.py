"""The base class of the sink transports."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, TypeVar

from swarmgate.config.models import Config
from swarmgate.config.sinks import SinkConfig, templates_of
from swarmgate.sinks.batch import SinkBatch
from swarmgate.telemetry.posting import Poster

S = TypeVar("S", bound=SinkConfig)
T = TypeVar("T")


class SinkTransport(ABC, Generic[S]):
    def __init__(self, sink: S, config: Config, poster: Poster) -> None:
        self.sink, self.config, self.poster = sink, config, poster
        self._thread = ThreadPoolExecutor(1, "sink")  # Each sink has its own thread, so one that hangs blocks no other.

    @abstractmethod
    async def send(self, batch: SinkBatch) -> None:
        """Deliver a batch. Return once the sink has all of it, or raise `SwarmgateError`."""

    def check(self) -> None:
        """Raise `SwarmgateError` if a secret or a variable is not set. This does no I/O."""
        for template in templates_of(self.sink):
            self.poster.fill(template)

    async def run_in_thread(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work)

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)
