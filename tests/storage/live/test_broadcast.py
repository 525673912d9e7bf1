"""Two gateways in this process, and what they do about messages that are lost or are not a replica's."""

import asyncio
from pathlib import Path

import pytest

from swarmgate.auth.scopes import Scopes
from swarmgate.config.load import load_config
from swarmgate.fleet import open_broadcast
from swarmgate.storage.records.leases import Leases
from tests.support.clock import SkippingClock, eventually
from tests.support.gateway import Project, write_config

STREAM = "swarmgate:broadcast:stream"


@pytest.fixture
async def pair(fleet, stack, tmp_path):
    clock, gateways = SkippingClock(), []
    for name in "ab":
        (tmp_path / name).mkdir()
        write_config(tmp_path / name, {}, **fleet)
        gateways.append((await stack.enter_async_context(Project(tmp_path / name).run(clock))).gateway)
    return gateways


@pytest.mark.parametrize("loss", ["trimmed", "emptied"])
async def test_a_replica_that_finds_a_gap_reads_everything_again(pair, redis_server, loss):
    first, second = pair
    await first.vault.set("untold", "nobody was told of this")
    assert second.vault.find("untold") is None
    if loss == "emptied":
        redis_server.empty()
    else:
        redis_server.client.hincrby("swarmgate:broadcast:state", "number")
    await eventually(lambda: second.vault.find("untold"), 5)


async def test_redis_can_neither_read_nor_forge_a_message(pair, redis_server, caplog):
    (first, second), heard = pair, []

    async def hear(body):
        heard.append(body)

    second.peers.on("word", hear)
    assert (await first.peers.ask("word", {"text": "private"})).warnings() == []
    assert b"private" not in repr(redis_server.client.xrange(STREAM)).encode()
    await open_broadcast(first.installation.live).post(b'["someone", "word", {"text": "forged"}, null]')
    await first.peers.ask("word", {"text": "last"})
    assert heard == [{"text": "private"}, {"text": "last"}] and "is ignored" in caplog.text


async def test_a_replica_that_does_not_confirm_is_reported(pair):
    first, second = pair
    second.peers.on("word", lambda body: asyncio.Future())
    [warning] = (await first.peers.ask("word", {}, timeout=0.05)).warnings()
    assert "1 other replica(s) did not confirm" in warning


async def test_a_revocation_that_nobody_tells_of_is_found(pair):
    first, second = pair
    token, secret = await first.tokens.create("untold", "untold", Scopes(), None)
    known = await eventually(lambda: second.tokens.identify(secret), 5)
    first.tokens.revoke(token.id, first.clock.now())
    await eventually(lambda: known.revoked, 5)


async def test_a_lease_lasts_while_its_holder_lives_and_no_longer(pair):
    first, second = (Leases(each.installation.records, 0.6) for each in pair)
    taking = second.hold("work")
    async with first.hold("work"):
        waiting = asyncio.ensure_future(taking.__aenter__())
        assert not (await asyncio.wait([waiting], timeout=1))[0]
    await asyncio.wait_for(waiting, 10)
    await taking.__aexit__(None, None, None)
    await first._take("lease:work", "a holder that died", None)
    async with asyncio.timeout(10), second.hold("work"):
        assert await first._take("lease:work", "another", None)


def test_the_compose_examples_settings_load(monkeypatch):
    monkeypatch.setenv("REDIS_URL", "redis://redis:6379/0")
    monkeypatch.setenv("DATABASE_URL", "postgresql://swarmgate@postgres/swarmgate")
    config = load_config(Path(__file__).parents[3] / "docs/compose/config/swarmgate.yaml")
    assert config.redis.get_secret_value() == "redis://redis:6379/0"
