"""A deadline behaves as `asyncio.timeout` does, whether or not it has a timer of its own yet."""

import asyncio

import pytest

from swarmgate.clock import Clock
from tests.support.clock import SkippingClock

both = pytest.mark.parametrize("timeout", [asyncio.timeout, Clock().timeout], ids=["asyncio", "clock"])


@both
@pytest.mark.parametrize("delay", [0, 0.01, 0.15])
async def test_expiry_raises_and_leaves_the_task_uncancelled(timeout, delay):
    started = asyncio.get_running_loop().time()
    with pytest.raises(TimeoutError):
        async with timeout(delay):
            await asyncio.sleep(10)
    assert asyncio.get_running_loop().time() - started >= delay - 0.002
    assert asyncio.current_task().cancelling() == 0


@both
async def test_a_cancellation_from_outside_wins_over_expiry(timeout):
    async def wait():
        async with timeout(0):
            try:
                await asyncio.sleep(10)
            finally:
                task.cancel()

    task = asyncio.create_task(wait())
    await asyncio.wait([task])
    assert task.cancelled()


@both
async def test_an_outer_deadline_passes_through_an_inner_one(timeout):
    with pytest.raises(TimeoutError):
        async with timeout(0):
            with pytest.raises(asyncio.CancelledError) as cancelled:
                async with timeout(5):
                    await asyncio.sleep(10)
            raise cancelled.value


async def test_short_calls_share_a_timer_and_never_expire_afterwards():
    clock = SkippingClock()
    for _ in range(50):
        async with clock.timeout(5) as deadline:
            pass
    deadline.restart(0)
    assert len(clock.timers) == 1
    await clock.skip(10)
    assert not clock.timers


async def test_a_restart_moves_the_deadline():
    clock, passed = SkippingClock(), []
    with pytest.raises(TimeoutError):
        async with clock.timeout(5) as deadline:
            deadline.restart(60)
            for seconds in (50, 20):
                await clock.skip(seconds)
                passed.append(seconds)
    assert passed == [50]
