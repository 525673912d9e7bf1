"""A single gateway's workflow store, which also writes each move to a file, so that a restart loses no agent's place.

The file is made at the first move. It knows an agent by a hash, since a label may be personal or a session's id.
"""

import asyncio
import hashlib
from contextlib import nullcontext
from pathlib import Path

from sqlalchemy import Column, Connection, Integer, MetaData, Table, UniqueConstraint, delete, insert, select

from swarmgate.capacity.calls import Waiting
from swarmgate.clock import Clock
from swarmgate.config.limits import Limits
from swarmgate.errors import SwarmgateError
from swarmgate.guards.workflows.store import MemoryWorkflows, WorkflowLease, WrongState
from swarmgate.protocol.workflow import GateSpec
from swarmgate.storage.records import Records, RecordsError
from swarmgate.storage.records.tables import AnyText

FILE_NAME = "workflows.db"

_states = Table(
    "states",
    MetaData(),
    Column("id", Integer, primary_key=True),  # It orders the states by their latest move.
    *(Column(name, AnyText, nullable=False) for name in ("token", "agent", "workflow", "state")),
    UniqueConstraint("token", "agent", "workflow"),
)
_column = _states.c


class SavedWorkflows(MemoryWorkflows):
    def __init__(self, clock: Clock, limits: Limits, folder: Path) -> None:
        super().__init__(clock, limits)
        self._folder = folder
        self._file: Records | None = None
        self._unsaved: dict[tuple[str, str, str], str | None] = {}  # None stands for a state that was dropped.
        self._saving = asyncio.Lock()

    async def load(self) -> None:
        if self._file or not (self._folder / FILE_NAME).exists():
            return
        self._file = Records.in_folder(self._folder, FILE_NAME)
        try:
            with self._file.transaction(writes=True) as connection:
                _states.create(connection, checkfirst=True)
                for _, token_id, agent, workflow, state in connection.execute(select(_states).order_by(_column.id)):
                    self._put(token_id, (agent, workflow), state)
        except RecordsError as error:
            self._file.close()
            raise SwarmgateError(
                f"Cannot read {self._file.name}: {getattr(error.__cause__, 'orig', error)}. "
                "Move it aside to start with every agent at the beginning of its workflows."
            ) from None
        self._unsaved.clear()

    async def enter(
        self, token_id: str, label: str, workflow: str, gate: GateSpec, waiting: Waiting = nullcontext
    ) -> WorkflowLease | WrongState | None:
        """No step is let through while an earlier move cannot be written."""
        await self._save()
        return await super().enter(token_id, _hashed(token_id, label), workflow, gate, waiting)

    async def leave(self, lease: WorkflowLease, succeeded: bool) -> None:
        await super().leave(lease, succeeded)
        if succeeded and lease.leads_to is not None:
            await self._save()

    async def forget(self, token_id: str, label: str) -> None:
        if token_id in self._states:
            await super().forget(token_id, _hashed(token_id, label))
            await self._save()

    async def close(self) -> None:
        try:
            await self._save()
        finally:
            if self._file:
                self._file.close()

    def _put(self, token_id: str, key: tuple[str, str], state: str) -> None:
        super()._put(token_id, key, state)
        self._unsaved[token_id, *key] = state

    def _drop(self, token_id: str, key: tuple[str, str]) -> None:
        super()._drop(token_id, key)
        self._unsaved[token_id, *key] = None

    async def _save(self) -> None:
        """Make the moves so far durable. Those that come during one write share the next. Raises `RecordsError`."""

        def write(connection: Connection) -> None:
            _states.create(connection, checkfirst=True)
            for (token, agent, workflow), state in saving.items():
                same = _column.token == token, _column.agent == agent, _column.workflow == workflow
                connection.execute(delete(_states).where(*same))
                if state is not None:
                    connection.execute(insert(_states).values(token=token, agent=agent, workflow=workflow, state=state))

        if not self._unsaved:
            return
        async with self._saving:
            if saving := dict(self._unsaved):
                self._file = self._file or Records.in_folder(self._folder, FILE_NAME)
                await self._file.write(write)
                self._unsaved = {key: new for key, new in self._unsaved.items() if (key, new) not in saving.items()}


def _hashed(token_id: str, label: str) -> str:
    return hashlib.sha256(f"{token_id} {label}".encode(errors="backslashreplace")).hexdigest()[:32]
