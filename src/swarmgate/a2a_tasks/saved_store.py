"""A single gateway's task store, which also saves each task as it begins and as it ends.

So after a restart a caller finds its task's result, or learns that the outcome is unknown. Progress and questions are
not saved, as they mean nothing without the call. Nor are reads of shared state, since a restart forgets every read.
"""

from collections.abc import AsyncGenerator, Collection
from contextlib import aclosing, suppress
from dataclasses import replace

import msgspec

from swarmgate.a2a_tasks.store import MemoryTasks, NotSaved, Query, StoredTask
from swarmgate.clock import Clock
from swarmgate.config.limits import Limits
from swarmgate.storage.saved import Name, SavedValues, UnusableFile


class SavedTasks(MemoryTasks):
    """Its methods raise `UnusableFile` while the saved tasks cannot be read, and never call such a task unknown."""

    def __init__(self, clock: Clock, limits: Limits, saved: SavedValues) -> None:
        super().__init__(clock, limits)
        self._saved = saved

    async def _load(self) -> None:
        await self._saved.load(self._restore)

    def _restore(self, values: list[tuple[Name, bytes]]) -> None:
        tasks = [msgspec.msgpack.decode(value, type=StoredTask) for _, value in values]
        for place, task in enumerate(tasks):
            if not task.state.is_final:
                tasks[place] = task.lost(self._clock.now())
                self._note(tasks[place])
        for task in sorted(tasks, key=lambda each: each.place):
            self._keep_final(task)

    def _note(self, task: StoredTask) -> None:
        self._saved.put((task.token_id, task.id), msgspec.msgpack.encode(replace(task, reads=())))

    def _on_drop(self, task: StoredTask) -> None:
        self._saved.put((task.token_id, task.id), None)

    async def final_tasks(self) -> list[StoredTask]:
        """Return every task that has ended and not expired."""
        await self._load()
        return [task for token_id in self._by_token for task in self._tasks_of(token_id).final.values()]

    async def open(self, task: StoredTask) -> bool:
        await self._load()
        if not await super().open(task):
            return False
        self._note(task)
        try:
            await self._saved.save()
        except UnusableFile as error:
            raise NotSaved(error.refusal()) from None
        except BaseException:  # The caller has hung up meanwhile, so nobody will run the task.
            self._by_token[task.token_id].open[task.id].is_erased = True
            await super().publish(task.lost(self._clock.now()))
            self._on_drop(task)
            raise
        return True

    async def publish(self, task: StoredTask) -> None:
        """A task's end is on disk before anyone is told of it."""
        running = self._tasks_of(task.token_id).open.get(task.id)
        if task.state.is_final and running and not running.is_erased:
            self._note(task)
            with suppress(UnusableFile):  # The call has run, so its result is given. Each later save tries again.
                await self._saved.save()
        await super().publish(task)

    async def get(self, token_id: str, task_id: str) -> StoredTask | None:
        await self._load()
        return await super().get(token_id, task_id)

    async def find(self, token_id: str, query: Query) -> tuple[list[StoredTask], int]:
        await self._load()
        return await super().find(token_id, query)

    async def follow(self, token_id: str, task_id: str) -> AsyncGenerator[StoredTask]:
        await self._load()
        async with aclosing(super().follow(token_id, task_id)) as updates:
            async for task in updates:
                yield task

    async def erase(self, token_ids: Collection[str], trace_id: str | None) -> None:
        await self._load()
        await super().erase(token_ids, trace_id)
        for tasks in self._by_token.values():
            for running in tasks.open.values():
                if running.is_erased:  # Its result may be on its way to the disk.
                    self._on_drop(running.task)
        await self._saved.wipe_dropped()

    async def sweep(self) -> None:
        """Saved tasks expire even if no caller comes back."""
        with suppress(UnusableFile):  # It has been logged once, which is enough.
            await self._load()
            await super().sweep()
            await self._saved.remove_if_empty()

    async def close(self) -> None:
        await self._saved.close()
