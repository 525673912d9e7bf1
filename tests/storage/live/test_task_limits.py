"""The limits on A2A tasks in Redis."""

from types import SimpleNamespace

from swarmgate.config.limits import Limits
from tests.storage.live.things import open_stores, task


async def test_a_reload_changes_them(replica, clock):
    _, link = await replica()
    limits = SimpleNamespace(**dict(Limits(tasks_per_token=1)))  # The gateway's view of its limits is such an object.
    tasks = open_stores(clock, limits, link).tasks
    assert [await tasks.open(task(clock, id)) for id in "12"] == [True, False]
    limits.tasks_per_token = 2
    assert [await tasks.open(task(clock, id)) for id in "23"] == [True, False]
