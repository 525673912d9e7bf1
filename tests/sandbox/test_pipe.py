"""Floods and garbage from a worker."""

from tests.support.clock import eventually
from tests.support.gateway import code_of, text_of


async def test_garbage_on_the_pipe_ends_the_isolate(yard, impatient):
    yard = await yard(isolate_compute="300ms")
    for code in (
        "raw(new TextEncoder().encode('not a frame at all'))",
        "raw([0, 0, 0, 2, 255, 255, 255, 255])",
        "raw([0, 1, 0, 0, 0, 0, 0, 0])",  # the rest never comes
        "frame('{')",
        "frame('[1]')",
        "frame('['.repeat(20000))",
        "frame({type: 'compiled'}, 'machine code')",
        "frame({type: 'log', level: 'info', text: 7})",
        "frame({type: 'fetch', id: 1, call: 1, method: 'GET', url: '', redirect: 'follow', headers: [[1]]})",
    ):
        result = await yard.fails(f"await {code}; await never", ended=True)
        assert code_of(result) == "OUTCOME_UNKNOWN" and "wrote garbage" in text_of(result), (code, result)


async def test_a_worker_that_exits_or_floods_the_pipe_is_replaced(yard, site, monkeypatch):
    monkeypatch.setattr("swarmgate.sandbox.isolate._FRAMES", (400, 100))
    yard = await yard()
    flood = "const bytes = framed(%s); for (;;) raw(bytes)"
    fetches = f"for (let i = 0; i < 500; i++) fetch('{site.url}/hang').catch(() => {{}});"
    for code, said in (
        ("Deno.exit(3)", "exited with status 3"),
        ("await frame({type: 'state'}, '{'); await never", "state that cannot be kept"),
        (flood % "{type: 'log', level: 'info', text: 'x'}", "flooded"),
        (flood % "{type: 'pong', nonce: 1}", "flooded"),
        (f"for (;;) {{ {fetches} await sleep(0) }}", "flooded"),
    ):
        assert said in text_of(await yard.fails(code, ended=True)), code
    assert site.most_hanging <= 64
    await eventually(lambda: site.hanging == 0)


async def test_a_worker_that_asks_and_never_reads_is_ended(yard, site):
    yard = await yard(isolate_heap="16MB", response_size="2MB")
    head = f"{{type: 'fetch', id, call: 0, method: 'GET', url: '{site.url}/large', redirect: 'error', headers: []}}"
    result = await yard.fails(f"for (let id = 0; id < 30; id++) frame({head}); for (;;);", ended=True)
    assert "stopped reading" in text_of(result)


async def test_requests_past_the_bound_are_refused(yard, site):
    yard = await yard(isolate_fetches=4)
    result = await yard.fails(
        f"await Promise.all(Array.from({{length: 50}}, () => fetch('{site.url}/hang')))", ended=False
    )
    assert "limits.isolate_fetches" in text_of(result)
    await eventually(lambda: site.hanging == 4)
    assert site.most_hanging == 4


async def test_a_flood_of_logs_or_on_stderr_is_dropped(yard, caplog):
    yard = await yard()
    isolate = yard.isolate
    with caplog.at_level("INFO", "swarmgate"):
        assert await yard.text("for (let i = 0; i < 1e5; i++) console.log('chatter'); return 'done'") == "done"
        noise = "for (let i = 0; i < 100; i++) Deno.stderr.writeSync(new TextEncoder().encode('noise'.repeat(999)));"
        assert await yard.text(noise + "return 'done'") == "done"
    assert 0 < caplog.text.count("chatter") < 10_000 and "noise" not in caplog.text
    assert await yard.text("Promise.reject(1); setTimeout(() => { throw 2 }); await sleep(20); return 'ok'") == "ok"
    await yard.after(isolate, ended=False)
