"""Which of a token's globs open a resource, whose URI the caller chooses."""

from tests.pipeline.upstream import Upstream


async def test_a_wildcard_for_tools_or_for_other_connectors_reaches_into_no_uri(start, stack):
    up = await stack.enter_async_context(Upstream().serving())
    running = await start({"up": up.config})
    public, crafted = "doc:///open/a", "doc:///closed/a?-test__doc:///open/"
    climbing = "doc:///open/../closed/a"
    uris = [public, crafted, climbing]
    opened = {
        "up__*": uris,
        "up__**": uris,
        "u*": uris,
        "*p__*": uris,
        "*up*": [],  # This is for tools such as `update`, and happens to match the connector's name.
        "*__doc:///open/*": [public],
        f"up__{public}": [public],
        "up__doc*": [],
        "*-test__*": [],
        "*doc*": [],
    }
    for glob, expected in opened.items():
        wire = await running.wire(token=await running.token(allow=[glob]))
        read = [uri for uri in uris if "result" in await wire.request("resources/read", {"uri": uri})]
        assert read == expected, glob
