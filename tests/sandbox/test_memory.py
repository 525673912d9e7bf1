"""The heap cap, the cap on all memory, and the stack."""

import psutil

from tests.support.gateway import code_of, text_of

LIMITS = {"isolate_heap": "16MB", "isolate_memory": "96MB", "isolate_compute": "20s"}
BUFFERS = "const all = []; for (let i = 0; i < 64; i++) all.push(new Uint8Array(16 << 20).fill(1));"


async def test_running_out_of_memory_ends_the_isolate_and_keeps_its_state(yard):
    yard = await yard(**LIMITS)
    await yard.text("return state.kept = 'before'")
    for code, limit in (
        ("const all = []; for (;;) all.push({n: all.length})", "isolate_heap"),
        ("'x'.repeat(2e8).split('')", "isolate_"),
        ("new ArrayBuffer(2 ** 30)", "isolate_memory"),
        (BUFFERS, "isolate_memory"),
        ("new SharedArrayBuffer(2 ** 30)", "isolate_memory"),
        ("new WebAssembly.Memory({initial: 16384})", "isolate_memory"),
        ("const m = new WebAssembly.Memory({initial: 1}); for (let i = 0; i < 64; i++) m.grow(256)", "isolate_memory"),
        ("const b = new Uint8Array(16 << 20); Array.from({length: 64}, () => new Blob([b]))", "isolate_"),
        ("for (;;) setTimeout(() => {}, 1e6)", "isolate_"),
        ("state.big = 'x'.repeat(2 << 20)", "isolate_state"),
    ):
        result = await yard.fails(f"state.kept = 'during'; {code}", ended=True)
        assert code_of(result) == "SANDBOX_MEMORY", (code, result)
        assert f"limits.{limit}" in text_of(result) and "less data" in text_of(result), code
        assert await yard.text("return state.kept") == "before"


async def test_the_watchdog_holds_the_cap_where_the_kernel_does_not(yard, monkeypatch):
    monkeypatch.setattr(psutil.Process, "rlimit", lambda *_: None, raising=False)
    yard = await yard(isolate_memory="64MB", isolate_call="10s")
    result = await yard.fails("globalThis.held = new Uint8Array(80 << 20).fill(1); await never", ended=True)
    assert code_of(result) == "SANDBOX_MEMORY" and "limits.isolate_memory" in text_of(result)


async def test_a_thread_shares_the_cap(yard):
    yard = await yard(isolate_memory="1GB")  # with less, a thread cannot even start
    in_thread = """const script = "try { postMessage(new ArrayBuffer(%d).byteLength) } catch (e) { postMessage(e) }";
        const thread = new Worker("data:text/javascript," + script, {type: "module"});
        const {data} = await new Promise((resolve) => (thread.onmessage = resolve));
        thread.terminate();
        if (data instanceof Error) throw data;
        return data"""
    isolate = yard.isolate
    assert await yard.text(in_thread % 1000) == "1000"
    await isolate.close()
    await yard.after(isolate, ended=True)
    assert code_of(await yard.fails(in_thread % 2**30, ended=True)) == "SANDBOX_MEMORY"


async def test_deep_recursion_and_oversized_answers_fail_only_their_call(yard):
    yard = await yard(response_size="1MB")
    for code, said in (
        ("const down = () => down() + 1; down()", "Maximum call stack size exceeded"),
        ("let deep = []; for (let i = 0; i < 1000; i++) deep = [deep]; return deep", "limits.json_depth"),
        ("return 'x'.repeat(2 << 20)", "RESPONSE_TOO_LARGE"),
        ("throw {get message() { throw 1 }}", "cannot be shown"),
        ("throw new Error('!' + '\\u{1F600}'.repeat(1e5))", "!\U0001f600"),
    ):
        assert said in text_of(await yard.fails(code, ended=False)), code
    half = "const half = '\\u{1F600}'.slice(0, 1); console.log(half); state.half = half;"
    assert await yard.text(half + r"return half + '\\ud83d'") == "\ufffd\\ud83d"
