"""What the stores are given."""

import asyncio
from types import SimpleNamespace

from swarmgate import a2a_tasks, fleet, sessions
from swarmgate.a2a_tasks.store import StoredTask
from swarmgate.config.policy import Budget
from swarmgate.guards import budgets, shared_state, workflows
from swarmgate.guards import handoff as handoffs
from swarmgate.guards.budgets.store import Account
from swarmgate.guards.handoff.store import OpenHandoff
from swarmgate.guards.shared_state.store import Author, Write
from swarmgate.pipeline.call import Seen
from swarmgate.protocol.workflow import GateSpec
from swarmgate.sessions.store import Session
from swarmgate.storage import expiring
from swarmgate.storage.live import LiveStorage
from tests.guards.shared_state_model.rig import settle

KEY = ("price", "a")
WORKFLOW = {"initial": "cart", "states": {"cart": {"on": {"PAY": "paid"}}, "paid": {}}}
LOOK, PAY = GateSpec(workflow=WORKFLOW, states=["cart"]), GateSpec(workflow=WORKFLOW, states=["cart"], event="PAY")


def account(requests, name="total", window="60s", cooldown="10s"):
    return Account(name, Budget(requests=requests, window=window, cooldown=cooldown))


def session(id, token="t"):
    return Session(str(id), token, "2025-11-25", b"{}")


def handoff(handle, token="t"):
    state = {"big": 10**30, "none": [], "é": {}}
    return OpenHandoff("id", handle, token, "x", "finance", "finance", "pay", state, "trace", "span", listed=False)


def task(clock, id, token="t", context="c", **fields):
    return StoredTask(token, id, context, "x", clock.now(), **fields)


def write(agent, basis=None, key=KEY):
    return Write(agent, Author(agent, "set"), [key], [], [key], basis or {})


async def read(live, agent, key=KEY, complete=False):
    """Returns the basis that it gives a write."""
    await live.state.observe(agent, [Seen(key, await live.state.begin_read(agent, [key]), complete)])
    return await basis_of(live, agent, key)


async def basis_of(live, agent, key=KEY):
    return {key: read.version for key, read in (await live.state.recall(agent, [key])).items()}


async def waiting(work):
    started = asyncio.ensure_future(work)
    await settle()
    assert not started.done()
    return started


def open_stores(clock, limits, link=None):
    """Every feature's live store, on Redis if there is a link."""
    live = LiveStorage(clock, limits, link)
    return SimpleNamespace(
        budgets=budgets.open_store(live),
        sessions=sessions.open_store(live),
        state=shared_state.open_store(live),
        handoffs=handoffs.open_store(live),
        gates=workflows.open_store(live),
        tasks=a2a_tasks.open_store(live),
        pages=expiring.open_store(live, "pages"),
        references=expiring.open_store(live, "references"),
        broadcast=fleet.open_broadcast(live),
    )
