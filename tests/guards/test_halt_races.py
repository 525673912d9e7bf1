"""Two replicas' copies of the halts, on one database, when neither has heard from the other yet."""

from contextlib import closing

import pytest

from swarmgate.guards.halts.store import Halts
from swarmgate.storage.records import Records
from tests.guards.shared_state_model.rig import StillClock


@pytest.fixture
def replicas(tmp_path):
    """Two replicas that have each halted everything, the second a moment later."""
    with closing(Records.in_folder(tmp_path)) as records:
        records.migrate()
        clock = StillClock()
        first, second = Halts(records, clock), Halts(records, clock)
        first.halt("all", "older", "alice")
        clock.time += 1
        second.halt("all", "newer", "bob")
        yield first, second


async def test_resuming_a_halt_leaves_a_newer_one_in_force(replicas):
    first, second = replicas
    await first.save(), await second.save()
    older = first.in_force["all"]
    await first.resume(older)
    await second.forget(older)
    assert [each.in_force["all"].reason for each in replicas] == ["newer", "newer"]
    await first.load(), await second.load()
    assert [each.in_force["all"].reason for each in replicas] == ["newer", "newer"]


async def test_storing_a_halt_late_does_not_replace_a_newer_one(replicas):
    first, second = replicas
    await second.save(), await first.save()
    await first.load()
    assert first.in_force["all"].reason == "newer"
    await first.resume(first.in_force["all"])
    await second.load()
    assert first.in_force == second.in_force == {}
