"""The guard that docs/architecture.md shows, added to a gateway with no other change."""

import re
from pathlib import Path

from tests.support.gateway import code_of

PAGE = Path(__file__).parents[2] / "docs/architecture.md"


async def test_the_guard_in_the_docs_lets_each_agent_run_one_write_at_a_time(project, up):
    exec(re.search(r"(?ms)^```python\n(.*?)^```", PAGE.read_text())[1], example := {})
    async with project({"up": up.config}).run(guards=[example["OneWriteAtATime"]()]) as running:
        agent, other = await running.wire(), await running.wire()
        first = agent.start("up__write", {"hold": True})
        await up.reached()
        assert [code_of(await agent.call(tool)) for tool in ("up__write", "up__read")] == ["STATE_BUSY", None]
        assert code_of(await other.call("up__write")) is None
        up.finish()
        assert [code_of(await first), code_of(await agent.call("up__write"))] == [None, None]
