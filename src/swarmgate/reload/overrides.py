"""Settings that an admin has changed above the file. They are stored, so they outlast reloads and restarts."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, delete, insert, select

from swarmgate.clock import Clock
from swarmgate.config.overrides import Path, check_path
from swarmgate.reload.reloader import Reloader
from swarmgate.storage.records import Records
from swarmgate.storage.records.tables import overrides


@dataclass(frozen=True)
class Override:
    path: Path
    value: Any  # It is as it would be written in the file.
    actor: str
    time: float


class Overrides:
    def __init__(self, records: Records, reloader: Reloader, clock: Clock) -> None:
        self._records = records
        self._reloader = reloader
        self._clock = clock
        self._changing = asyncio.Lock()

    async def stored(self) -> list[Override]:
        query = select(overrides).order_by(overrides.c.time, overrides.c.path)
        rows = await self._records.read(lambda connection: connection.execute(query).all())
        return [Override(tuple(json.loads(row.path)), row.value, row.actor, row.time) for row in rows]

    async def _values(self) -> dict[Path, Any]:
        return {each.path: each.value for each in await self.stored()}

    async def sync(self) -> None:
        """Take on what is stored: at the start, and when another replica has changed it."""
        async with self._changing:
            if (values := await self._values()) != self._reloader.overrides:
                await self._reloader.override(values)

    async def change(
        self, values: Mapping[Path, Any], reverted: Collection[Path], actor: str, record: Callable[[], Awaitable[None]]
    ) -> None:
        """Check, record, store and apply a change, in that order. All of it happens, or none."""
        for path in values:
            check_path(self._reloader.file, path)
        now = self._clock.now()

        def store(connection: Connection) -> None:
            keys = [json.dumps(path) for path in (*values, *reverted)]
            connection.execute(delete(overrides).where(overrides.c.path.in_(keys)))
            for path, value in values.items():
                connection.execute(insert(overrides).values(path=json.dumps(path), value=value, actor=actor, time=now))

        async def commit() -> None:
            await record()
            await self._records.write(store)

        async with self._changing:
            kept = {path: value for path, value in (await self._values()).items() if path not in reverted}
            await self._reloader.override(kept | dict(values), commit)
