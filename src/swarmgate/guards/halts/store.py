"""Emergency stops. They are stored, so that they outlast a restart, and held in memory, so that a check does no I/O."""

import asyncio
from dataclasses import asdict, dataclass

from sqlalchemy import Connection, delete, insert, select

from swarmgate.auth.console_tickets import end_tickets
from swarmgate.clock import Clock
from swarmgate.storage.records import Records, named_values
from swarmgate.storage.records.tables import halts

_LIFTED = "lifted:"  # With a target after it, this names a setting that holds the time of its last lifted halt.
ALL = "all"
RESTORE = "restore"  # This is the actor of the halt that a restore makes.
OUTDATED = "outdated"  # This is the actor of the halt of a replica that its fleet has left behind.


@dataclass(frozen=True)
class Halt:
    target: str  # It is `all`, `token:ID` or `connector:NAME`.
    reason: str  # It is for people, and no agent sees it.
    actor: str  # It is a token's id, `trap`, `restore` or `outdated`.
    time: float


class Halts:
    def __init__(self, records: Records, clock: Clock) -> None:
        self._records = records
        self._clock = clock
        self.in_force: dict[str, Halt] = {}
        self.unsaved: dict[str, Halt] = {}  # These are in force, and not known to be stored.
        self._lifted: dict[str, float] = {}  # Each target's last lifted halt is noted, so a late copy is ignored.
        self._final: dict[str, Halt] = {}  # This holds the halt that `halt_this_process` makes.
        self._in_order = asyncio.Lock()

    async def load(self) -> None:
        async with self._in_order:
            rows = await self._records.read(lambda connection: connection.execute(select(halts)).all())
            stored = {row.target: Halt(**row._mapping) for row in rows}
            for halt in stored.values():
                self._settle(halt)
            self.in_force = stored | self.unsaved | self._final

    @property
    def restored(self) -> Halt | None:
        """The halt that a restore made, until it is lifted."""
        halt = self.in_force.get(ALL)
        return halt if halt and halt.actor == RESTORE else None

    def find(self, token_id: str, connector: str | None = None) -> Halt | None:
        found = self.in_force
        return found.get(f"token:{token_id}") or found.get(ALL) or found.get(f"connector:{connector or ''}")

    def halt(self, target: str, reason: str, actor: str) -> Halt:
        """Put a halt in force at once. It is stored by `save`."""
        halt = self.in_force[target] = self.unsaved[target] = Halt(target, reason, actor, self._clock.now())
        return halt

    def halt_this_process(self, reason: str) -> None:
        """Halt everything here for as long as this process runs. The halt is neither stored nor spread."""
        self._final = {ALL: Halt(ALL, reason, OUTDATED, self._clock.now())}
        self.in_force |= self._final

    def adopt(self, halt: Halt) -> None:
        """Put in force a halt that another replica has made."""
        known = self.in_force.get(halt.target)
        if self._lifted.get(halt.target) != halt.time and not (known and known.time >= halt.time):
            self.in_force[halt.target] = self.unsaved[halt.target] = halt

    def _settle(self, halt: Halt) -> None:
        if (unsaved := self.unsaved.get(halt.target)) and unsaved.time == halt.time:
            del self.unsaved[halt.target]

    async def save(self) -> None:
        def replace(connection: Connection) -> None:
            for halt in saving:
                if _delete_up_to(connection, halt) is None:
                    connection.execute(insert(halts).values(asdict(halt)))

        async with self._in_order:
            if saving := list(self.unsaved.values()):
                await self._records.write(replace)
                for halt in saving:
                    self._settle(halt)

    async def resume(self, halt: Halt) -> None:
        """Lift a halt. A newer one on its target stays, whichever replica made it."""

        def lift(connection: Connection) -> Halt | None:
            if halt.target.startswith("token:"):  # The console sessions that the halt ended must not come back.
                end_tickets(connection, halt.target.removeprefix("token:"))
            named_values.put(connection, _LIFTED + halt.target, str(halt.time))
            return _delete_up_to(connection, halt)

        async with self._in_order:
            newer = await self._records.write(lift)
            self._forget(halt)
            if newer:
                self.in_force.setdefault(newer.target, newer)

    async def was_lifted(self, halt: Halt) -> bool:
        """Whether this very halt is the last that any replica has lifted from its target."""
        lifted = await self._records.read(lambda connection: named_values.get(connection, _LIFTED + halt.target))
        return lifted == str(halt.time)

    async def forget(self, halt: Halt) -> None:
        """Drop a halt that another replica has lifted."""
        async with self._in_order:
            self._forget(halt)

    def _forget(self, halt: Halt) -> None:
        self._lifted[halt.target] = halt.time
        self._settle(halt)
        if (known := self.in_force.get(halt.target)) and known.time <= halt.time and halt.target not in self.unsaved:
            del self.in_force[halt.target]
        self.in_force |= self._final


def _delete_up_to(connection: Connection, halt: Halt) -> Halt | None:
    """Delete the stored halt on this one's target, unless another replica has stored a newer one, which is returned."""
    connection.execute(delete(halts).where(halts.c.target == halt.target, halts.c.time <= halt.time))
    row = connection.execute(select(halts).where(halts.c.target == halt.target)).first()
    return Halt(**row._mapping) if row else None
