"""The one thread that writes. It does an executor's job at a fraction of the cost, which every commit pays."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from threading import Thread
from typing import Any, TypeVar

T = TypeVar("T")


class Writer:
    def __init__(self) -> None:
        self._jobs: SimpleQueue[tuple[Callable[[], Any], asyncio.Future[Any]] | None] = SimpleQueue()
        self._thread: Thread | None = None

    def submit(self, work: Callable[[], T]) -> asyncio.Future[T]:
        """Jobs run one at a time, in order. Cancelling does not withdraw one."""
        if self._thread is None:
            self._thread = Thread(target=self._run, name="records", daemon=True)
            self._thread.start()
        done = asyncio.get_running_loop().create_future()
        self._jobs.put((work, done))
        return done

    def _run(self) -> None:
        while job := self._jobs.get():
            work, done = job
            result = error = None
            try:
                result = work()
            except Exception as failure:
                error = failure
            with suppress(RuntimeError):  # the loop has closed
                done.get_loop().call_soon_threadsafe(_settle, done, result, error)

    def close(self) -> None:
        """Blocks until the jobs already submitted have run."""
        if self._thread:
            self._jobs.put(None)
            self._thread.join()
            self._thread = None


def _settle(done: asyncio.Future[Any], result: Any, error: Exception | None) -> None:
    if done.cancelled():
        return
    if error is None:
        done.set_result(result)
    else:
        done.set_exception(error)
