"""Which of a token's globs open a resource, whose URI the caller chooses."""

from tests.pipeline.upstream import Upstream


async def test_a_wildcard_for_tools_or_for_other_connectors_reaches_into_no_uri(start, stack):
    up = await stack.enter_async_context(Upstream().serving())
    running = await start({"up": up.config})
    public, crafted = "doc:///open/a", "doc:///closed/a?-test__doc:///open/"
    opened = {
        "up__*": [public, crafted],
        "u*": [public, crafted],
        "*p__*": [public, crafted],
        "*__doc:///open/*": [public],
        f"up__{public}": [public],
        "up__doc*": [],
        "*-test__*": [],
        "*doc*": [],
    }
    for glob, expected in opened.items():
        wire = await running.wire(token=await running.token(allow=[glob]))
        read = [uri for uri in (public, crafted) if "result" in await wire.request("resources/read", {"uri": uri})]
        assert read == expected, glob
