import pytest

from swarmgate.config.limits import Limits
from swarmgate.live_stores import LiveStores
from tests.guards.shared_state_model.rig import StillClock, linked, settle


@pytest.fixture
def clock():
    clock = StillClock()
    clock.time = 1_800_000_000.0
    return clock


@pytest.fixture
def replica(redis_url, clock, stack):
    """`await replica(**limits)` is one more replica's `LiveStores`, and its link."""

    async def join(**limits):
        limits = Limits(**{"redis_timeout": "30s"} | limits)
        link = await stack.enter_async_context(linked(redis_url, clock, limits))
        live = LiveStores.on_redis(link, limits)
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
        return [LiveStores.in_memory(clock, Limits(**limits))] * 2

    return both
