"""Background work that has an owner, so that it is neither collected early nor left running."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Generic, TypeVar

log = logging.getLogger(__name__)
T = TypeVar("T")

Batch = list[tuple[T, asyncio.Future[None]]]  # Each item comes with the future that `Batches.add` returned for it.
_FULL_BATCH = 32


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


class Batches(Generic[T]):
    """Shares a costly step, such as a write to disk, between the items that arrive together.

    `work` is given one batch at a time, so the items that arrive while it runs form the next. It may fail an item by
    setting an exception on its future. The other futures resolve when it returns, or raise what it raises.
    """

    def __init__(self, work: Callable[[Batch[T]], Awaitable[None]]) -> None:
        self._work = work
        self._queue: Batch[T] = []
        self._running: asyncio.Task[None] | None = None

    def add(self, item: T) -> asyncio.Future[None]:
        """Queue an item for a batch that has not begun. Cancelling the future does not withdraw the item."""
        if self._running is None:
            self._running = asyncio.create_task(self._run())
        self._queue.append((item, done := self._running.get_loop().create_future()))
        return done

    async def _run(self) -> None:
        while batch := self._queue:
            # A batch waits while turns of the event loop still add to it. A turn of an idle loop takes microseconds,
            # so a lone item is not held up.
            size = 0
            while size < len(batch) < _FULL_BATCH:
                size = len(batch)
                await asyncio.sleep(0)
            self._queue = []
            try:
                await self._work(batch)
            except Exception as error:
                for _, done in batch:
                    if not done.done():
                        done.set_exception(error)
            for _, done in batch:
                if not done.done():
                    done.set_result(None)
        self._running = None

    async def wait(self) -> None:
        """Wait until no item is left. If this is cancelled, the work goes on."""
        if self._running:
            await asyncio.shield(self._running)


class ReusedTasks:
    """Runs many short jobs at once. A task that has finished one takes the next, which is cheaper than a new task."""

    def __init__(self) -> None:
        self._tasks = Tasks()
        self._idle: list[asyncio.Future[Coroutine[Any, Any, None] | None]] = []
        self._is_finishing = False

    def run(self, job: Coroutine[Any, Any, None]) -> None:
        if self._idle:
            self._idle.pop().set_result(job)
        else:
            self._tasks.spawn(self._work(job))

    async def _work(self, job: Coroutine[Any, Any, None] | None) -> None:
        task = asyncio.current_task()
        assert task
        while job:
            await job
            if self._is_finishing or task.cancelling():  # One job's cancellation must not reach the next.
                return
            self._idle.append(next_job := task.get_loop().create_future())
            job = await next_job

    async def finish(self) -> None:
        """Wait for the running jobs, and end the tasks."""
        self._is_finishing = True
        while self._idle:
            self._idle.pop().set_result(None)
        await self._tasks.wait()
