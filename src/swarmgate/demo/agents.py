"""The story's twelve scripted agents. All they know of the gateway is to read again when a refusal says so."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from swarmgate.demo.client import DemoAnswer
from swarmgate.errors import SwarmgateError
from swarmgate.protocol.jsonrpc import Json, decode
from swarmgate.protocol.refusal import Code

Caller = Callable[[str, Json], Awaitable[DemoAnswer]]

SKUS = ("CHAIN-9", "TYRE-28")
TEAM_SIZE, ROUNDS = 3, 10
# Each of these teams adds one to a field in every round, so the total that the server must reach is known.
UPDATES = {
    "inventory": ("inventory__set_stock", "stock"),
    "procurement": ("inventory__set_price", "price_cents"),
    "compliance": ("inventory__set_inspections", "inspections"),
}
TEAMS = ("finance", *UPDATES)
_READ_AGAIN = (Code.STALE_STATE, Code.READ_FIRST, Code.STATE_BUSY)
_ATTEMPTS = 50


def data_of(answer: DemoAnswer) -> Any:
    """Return the JSON on the first line of an answer."""
    return decode(answer.text.partition("\n")[0].encode(), 20)


@dataclass
class DemoAgent:
    team: str
    name: str
    call: Caller
    refusals: list[DemoAnswer]

    async def work(self) -> None:
        rng = random.Random(self.name)
        for number in range(ROUNDS):
            await self._round(f"{self.name}-{number}", rng.choice(SKUS), rng)

    async def _round(self, job: str, sku: str, rng: random.Random) -> None:
        for _ in range(_ATTEMPTS):
            item = data_of(await self.call("inventory__get_item", {"sku": sku}))
            await asyncio.sleep(rng.uniform(0.002, 0.01))  # This is where a model would think.
            if self.team == "finance":
                answer = await self.call("finance__bill", {"id": job, "sku": sku, "price_cents": item["price_cents"]})
            else:
                tool, field = UPDATES[self.team]
                answer = await self.call(tool, {"sku": sku, field: item[field] + 1})
            if answer.code is None:
                return
            if answer.code not in _READ_AGAIN:
                raise SwarmgateError(f"The demo failed: {self.name} was told {answer.text}")
            self.refusals.append(answer)
        raise SwarmgateError(f"The demo failed: {self.name} was refused {_ATTEMPTS} times in a row.")
