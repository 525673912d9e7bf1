"""Waking a bundle: the spare worker, and the code cache."""

import psutil
import pytest

from swarmgate.config.limits import Limits
from swarmgate.sandbox.bundle import Bundle
from swarmgate.sandbox.code_cache import CodeCache
from swarmgate.sandbox.isolate import Isolate
from swarmgate.sandbox.worker import Worker
from tests.support.clock import eventually
from tests.support.gateway import text_of

SOURCE = 'var word = "%s"; swarmgate.connector({tools: {say: {handler: () => word}}});' + " " * 16 * 1024
MINE, OTHER = (Bundle((SOURCE % word).encode()).hash for word in ("mine", "else"))


@pytest.fixture
async def waking(start, tmp_path, monkeypatch):
    """`await wake()` calls a bundle that is asleep, and gives its worker's id and whether it had a code cache."""
    boots, boot = [], Isolate.boot

    async def noting(isolate, bundle, code, *rest):
        boots.append((isolate.pid, bool(code)))
        await boot(isolate, bundle, code, *rest)

    monkeypatch.setattr(Isolate, "boot", noting)
    for word in ("mine", "else"):
        (tmp_path / f"{word}.js").write_text(SOURCE % word)
    gateway = await start({word: {"bundle": f"{word}.js"} for word in ("mine", "else")})
    wire, context = await gateway.wire(), gateway.gateway.context
    await wire.tools()
    await context.sandbox.settled()

    async def wake(says="mine"):
        for resident in context.isolates.idle():
            await resident.close()
        assert text_of(await wire.call("mine__say")) == says
        await context.sandbox.settled()
        return boots[-1]

    return wake


async def test_a_bundle_wakes_in_the_spare_worker_and_a_dead_spare_is_replaced(waking):
    before = {child.pid for child in psutil.Process().children()}
    pid, cached = await waking()
    assert pid in before and cached
    [spare] = [child for child in psutil.Process().children() if child.pid not in before and "deno" in child.name()]
    spare.kill()
    await eventually(lambda: not spare.is_running())
    assert (await waking())[0] != spare.pid


async def test_a_damaged_or_foreign_cache_file_is_a_miss_and_is_made_again(waking, tmp_path):
    folder = tmp_path / ".swarmgate/sandbox/code"
    good = (folder / MINE).read_bytes()
    flipped = good[:-9] + bytes([good[-9] ^ 1]) + good[-8:]
    for damaged in (b"", good[:50], good[:-1], good + b"x", flipped, (folder / OTHER).read_bytes()):
        (folder / MINE).write_bytes(damaged)
        assert not (await waking())[1]
    assert (await waking())[1]


async def test_the_engine_runs_what_the_cache_gives_it(waking, monkeypatch):
    """Which is why the checks matter: V8 takes the code of any script of the same length."""
    load = CodeCache.load
    monkeypatch.setattr(CodeCache, "load", lambda cache, _, engine: load(cache, OTHER, engine))
    assert (await waking(says="else"))[1]


async def test_making_a_cache_does_not_run_the_bundle(tmp_path):
    worker = await Worker.start(tmp_path, Limits())
    try:
        worker.send({"type": "compile"}, b"Deno.exit(1)")
        head, code = await worker.receive()
        assert head == {"type": "compiled"} and code
    finally:
        await worker.child.stop()


def test_a_cache_from_another_engine_or_another_key_is_a_miss(tmp_path):
    cache = CodeCache(tmp_path, b"one key", 100)
    cache.store(MINE, "v8 14", b"code")
    assert cache.load(MINE, "v8 14") == b"code"
    assert cache.load(MINE, "v8 15") is None
    assert CodeCache(tmp_path, b"another key", 100).load(MINE, "v8 14") is None
