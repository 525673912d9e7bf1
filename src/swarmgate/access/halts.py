"""Emergency stops. They are stored, so that they outlast a restart, and held in memory, so that a check does no I/O."""

from dataclasses import asdict, dataclass

from sqlalchemy import Connection, delete, insert, select

from swarmgate.clock import Clock
from swarmgate.stores.records import Records
from swarmgate.stores.records.tables import halts

ALL = "all"


@dataclass(frozen=True)
class Halt:
    target: str  # `all`, `token:ID` or `connector:NAME`
    reason: str  # for people; an agent never sees it
    actor: str  # a token's id, or `trap`
    time: float


class Halts:
    def __init__(self, records: Records, clock: Clock) -> None:
        self._records = records
        self._clock = clock
        self.in_force: dict[str, Halt] = {}

    async def load(self) -> None:
        rows = await self._records.read(lambda connection: connection.execute(select(halts)).all())
        self.in_force = {row.target: Halt(**row._mapping) for row in rows}

    def find(self, token_id: str, connector: str | None = None) -> Halt | None:
        if not (found := self.in_force):
            return None
        return found.get(f"token:{token_id}") or found.get(ALL) or found.get(f"connector:{connector or ''}")

    async def halt(self, target: str, reason: str, actor: str) -> Halt:
        halt = self.in_force[target] = Halt(target, reason, actor, self._clock.now())  # even if the write fails

        def replace(connection: Connection) -> None:
            connection.execute(delete(halts).where(halts.c.target == target))
            connection.execute(insert(halts).values(**asdict(halt)))

        await self._records.write(replace)
        self.in_force[target] = halt  # a resume that was under way has taken it out meanwhile
        return halt

    async def resume(self, target: str) -> None:
        await self._records.write(lambda connection: connection.execute(delete(halts).where(halts.c.target == target)))
        self.in_force.pop(target, None)
