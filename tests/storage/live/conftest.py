import pytest

from swarmgate.config.limits import Limits
from tests.guards.shared_state_model.rig import StillClock, linked, settle
from tests.storage.live.things import open_stores


@pytest.fixture
def clock():
    clock = StillClock()
    clock.time = 1_800_000_000.0
    return clock


@pytest.fixture
def replica(redis_url, clock, stack):
    """`await replica(**limits)` is one more replica's stores, and its link."""

    async def join(**limits):
        limits = Limits(**{"redis_timeout": "30s"} | limits)
        link = await stack.enter_async_context(linked(redis_url, clock, limits))
        live = open_stores(link.clock, limits, link)
        await settle()
        return live, link

    return join


@pytest.fixture(params=["memory", "redis"])
def pair(request, clock):
    """`a, b = await pair(**limits)`: two replicas on one Redis, or the one memory store twice."""
    replica = request.getfixturevalue("replica") if request.param == "redis" else None

    async def both(**limits):
        if replica:
            return [(await replica(**limits))[0] for _ in range(2)]
        return [open_stores(clock, Limits(**limits))] * 2

    return both
