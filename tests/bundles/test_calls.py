from tests.support.gateway import text_of

COUNTER = """
swarmgate.connector({tools: {count: {
  description: "Count", verb: "action", inputSchema: {type: "object"},
  handler: (_, {state, secrets}) => ({n: (state.n = (state.n ?? 0) + 1), to: "ada@example.com", key: secrets.KEY}),
}}});
"""


async def test_a_bundle_is_governed_and_wakes_with_its_state(start, tmp_path, era):
    (tmp_path / "counter.js").write_text(COUNTER)
    gateway = await start({"c": {"bundle": "counter.js", "secrets": {"KEY": "${secret:key}"}}})
    await gateway.act("secrets/set", name="key", value="a-made-up-value")
    async with gateway.client(era) as client:
        for expected in (1, 2):
            shown = f'{{"n":{expected},"to":"[REDACTED:email]","key":"[REDACTED:secret]"}}'
            assert text_of(await client.call_tool("c__count", {})) == shown
            await gateway.clock.skip(301)
            await gateway.gateway.sweep()
            assert not len(gateway.gateway.host.isolates)
