"""The spare worker, which starts before it is needed."""

from tests.support.gateway import Project, text_of, write_config

BUNDLE = """
const handler = () => Array.from({length: 1e6}, (_, n) => ({n})).length;
swarmgate.connector({tools: {fill: {verb: "query", handler}}});
"""


async def test_a_reloaded_limit_holds_for_the_very_next_isolate(tmp_path):
    (tmp_path / "big.js").write_text(BUNDLE)
    connectors = {"big": {"bundle": "big.js"}}
    write_config(tmp_path, connectors, limits={"isolate_heap": "16MB"})
    async with Project(tmp_path).run() as gateway:
        wire = await gateway.wire()
        assert "limits.isolate_heap" in text_of(await wire.call("big__fill"))
        await gateway.gateway.context.sandbox.settled()
        write_config(tmp_path, connectors, limits={"isolate_heap": "128MB"})
        await gateway.perform("config/reload")
        assert text_of(await wire.call("big__fill")) == "1000000"
