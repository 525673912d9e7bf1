"""Halts and revocations whose replica is killed before the database has them."""

import asyncio

from tests.fleet.conftest import one_fleet

pytestmark = one_fleet


async def test_stops_outlast_their_replica_and_a_lifted_halt_does_not_come_back(fleet):
    (revoked, lost), (halted, stopped), (lifted, freed) = [await fleet.named() for _ in range(3)]
    first, second, _ = fleet.replicas
    await asyncio.to_thread(fleet.postgres.stop)
    await first.perform("halts/halt", token=lifted)  # The others hear of this one, and will store it.
    fleet.redis.kill()
    assert "waits in the data folder" in (await first.perform("tokens/revoke", name=revoked))["warning"]
    assert "on this replica only" in (await first.perform("halts/halt", token=halted))["warning"]
    first.kill()
    await asyncio.gather(asyncio.to_thread(fleet.redis.start), asyncio.to_thread(fleet.postgres.start))
    await asyncio.gather(*(each.start() for each in fleet.replicas[1:]))
    assert (await second.perform("halts/resume", token=lifted))["resumed"]
    assert await fleet.codes(lost) == await fleet.codes(stopped) == [None] * 2

    await first.start()
    await fleet.come_to(401, lost)
    await fleet.come_to("HALTED", stopped)
    assert await fleet.codes(freed) == [None] * 3
    assert not (first.folder / ".swarmgate/stops.json").exists()
