"""Background work that has an owner, so that it is neither collected early nor left running."""

import asyncio
import logging
from collections.abc import Coroutine
from typing import Any, TypeVar

log = logging.getLogger(__name__)
T = TypeVar("T")


class Tasks:
    """A set of background tasks that are awaited or cancelled together. A task that fails is logged."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[Any]] = set()

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._finished)
        return task

    def _finished(self, task: asyncio.Task[Any]) -> None:
        self._running.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("Background work failed", exc_info=error)

    async def wait(self) -> None:
        """Wait until every task but the calling one has ended, including those that start meanwhile."""
        while others := self._running - {asyncio.current_task()}:
            await asyncio.wait(others)

    async def cancel(self) -> None:
        for task in self._running - {asyncio.current_task()}:
            task.cancel()
        await self.wait()
