"""The end of the demo, in which a swarm goes on working while the console is open."""

import asyncio
import random
import signal
import webbrowser
from collections.abc import Awaitable, Callable
from itertools import count

from ruamel.yaml import YAML

from swarmgate.demo.agents import SKUS, UPDATES, data_of
from swarmgate.demo.client import DemoClient
from swarmgate.demo.stage import Stage, example, open_stage
from swarmgate.demo.story import RULES
from swarmgate.protocol.jsonrpc import Json

_RULES = YAML(typ="safe").load(RULES)
_RULES["finance"]["tools"]["create_invoice"] = {"approve": True}
SETTINGS: Json = {
    "listen": "127.0.0.1:0",
    "connectors": {
        "customers": example("customers"),
        "inventory": example("inventory", max_items=3, **_RULES["inventory"]),
        "finance": example("finance", **_RULES["finance"]),
    },
    "state": {"invoice.*": {"mark": "immutable"}},
    "budget": {"per_token": {"requests": 400}},
    "limits": {"sweep_interval": "5s"},
}
Job = Callable[[DemoClient, random.Random], Awaitable[object]]
_invoices = count(1)


async def _update(agent: DemoClient, rng: random.Random) -> None:
    tool, field = UPDATES[agent.name.partition("-")[0]]
    read = await agent.call("inventory__get_item", {"sku": (sku := rng.choice(SKUS))})
    await asyncio.sleep(rng.uniform(0, 0.4))
    await agent.call(tool, {"sku": sku, field: data_of(read)[field] + 1 if rng.random() > 0.08 else -1})


async def _through_finance(agent: DemoClient, intent: str, tool: str, arguments: Json) -> None:
    handle = {
        "handle": data_of(await agent.call("gateway__handoff", {"specialist": "finance", "intent": intent}))["handle"]
    }
    await agent.call("gateway__call", {**handle, "tool": f"finance__{tool}", "arguments": arguments})
    await agent.call("gateway__return", handle)


async def _bill(agent: DemoClient, rng: random.Random) -> None:
    item = data_of(await agent.call("inventory__get_item", {"sku": (sku := rng.choice(SKUS))}))
    bill = {"id": f"B-{next(_invoices)}", "sku": sku, "price_cents": item["price_cents"]}
    await _through_finance(agent, f"Bill one {sku}", "bill", bill)


async def _order(agent: DemoClient, rng: random.Random) -> None:
    order = {"customer": "C-17", "sku": "CHAIN-9", "quantity": 400}
    await _through_finance(agent, "Invoice a large order", "create_invoice", order)


async def _look_up(agent: DemoClient, rng: random.Random) -> None:
    # The last ten of these customers do not exist, which gives the console some failures to show.
    await agent.call("customers__get_customer", {"id": f"C-{rng.randrange(100, 150)}"})


async def _analyse(agent: DemoClient, rng: random.Random) -> None:
    await agent.call("inventory__price_history", {"sku": rng.choice(SKUS), "last": rng.randint(1, 30)})


async def _wait_for_stock(agent: DemoClient, rng: random.Random) -> None:
    await agent.call("inventory__get_item", {"sku": "TYRE-28"})


# Each entry gives an agent's name, its job, its mean pause in seconds, and its scopes.
SWARM: list[tuple[str, Job, float, Json]] = [
    *((f"{team}-{number}", _update, 4, {"allow": ["inventory__*"]}) for team in UPDATES for number in (1, 2)),
    ("billing", _bill, 6, {}),
    ("sales", _order, 20, {}),
    *((f"support-{number}", _look_up, 3, {"allow": ["customers__*"]}) for number in (1, 2)),
    ("analyst", _analyse, 6, {"read_only": True}),
    ("buyer", _wait_for_stock, 0.6, {"read_only": True}),
]


async def _work(agent: DemoClient, job: Job, pause: float) -> None:
    rng = random.Random(agent.name)
    while True:
        # Whoever has the console may halt, hide or revoke anything, so a job that fails is only tried again.
        await asyncio.gather(job(agent, rng), return_exceptions=True)
        await asyncio.sleep(rng.uniform(0.2, 1.8) * pause)


async def _start_swarm(stage: Stage) -> list[asyncio.Task[None]]:
    return [
        asyncio.create_task(_work(await stage.agent(name, **scopes), job, pause)) for name, job, pause, scopes in SWARM
    ]


async def _console_link(stage: Stage) -> str:
    path: str = (await stage.admin("console/link"))["path"]
    return stage.url.removesuffix("/mcp") + path.replace("#", "?period=10m#")


async def stay() -> None:
    """Run the swarm and open the console, until the user presses Ctrl-C."""
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with open_stage(SETTINGS) as stage:
        agents = await _start_swarm(stage)
        printed, opened = await _console_link(stage), await _console_link(stage)
        stage.say(
            f"\n{len(agents)} agents go on working. One waits for your approval, and one is in a loop.", "bold", 0
        )
        stage.say("Their console opens in your browser, or with this one-time link. Ctrl-C ends the demo.", indent=0)
        stage.console.out(printed, highlight=False)
        await asyncio.to_thread(webbrowser.open, opened)
        await stop.wait()
        for agent in agents:
            agent.cancel()
        await asyncio.wait(agents)
