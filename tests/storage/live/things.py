"""What the stores are given."""

import asyncio

from swarmgate.config.policy import Budget
from swarmgate.guards.budgets.store import Account
from swarmgate.guards.handoff.store import OpenHandoff
from swarmgate.guards.shared_state.store import Author, Seen, Write
from swarmgate.protocol.workflow import GateSpec
from swarmgate.server.a2a.store import StoredTask
from swarmgate.server.sessions.store import Session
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
    return await live.state.basis(agent, [key])


async def waiting(work):
    started = asyncio.ensure_future(work)
    await settle()
    assert not started.done()
    return started
