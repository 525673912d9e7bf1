"""Where a tool's function runs, and where its rows are read."""

import asyncio
import sqlite3
import threading
from itertools import count

import pytest

from swarmgate.sdk import Connector, Model, Presenter
from swarmgate.sdk.testing import Client
from tests.support.gateway import text_of
from tests.support.servers import asgi_server


class Row(Model):
    n: int = 0


async def test_sync_functions_and_generators_that_block_all_overlap(start, stack):
    connector, meeting = Connector("c"), threading.Barrier(40, timeout=10)

    @connector.query(returns=Row)
    def plain():
        return [{"n": meeting.wait() * 0}]

    @connector.query(returns=Row)
    def lazy():
        yield {"n": meeting.wait() * 0}

    url = await stack.enter_async_context(asgi_server(connector.app))
    wire = await (await start({"c": {"url": url}})).wire()
    results = await asyncio.gather(*(wire.call(tool) for tool in ("c__plain", "c__lazy") * 20))
    assert set(map(text_of, results)) == {'[{"n":0}]'}


@pytest.mark.parametrize("tool", ["generator", "async_generator", "cursor"])
def test_rows_are_read_where_they_were_made_and_only_to_the_limit(tool):
    connector, closed = Connector("c"), []
    register = connector.query(returns=Presenter(Row, limit=2))

    @register
    def generator():
        thread = threading.get_ident()
        try:
            yield from ({"n": n} for n in count(1))
        finally:
            closed.append(thread == threading.get_ident())

    @register
    async def async_generator():
        try:
            for n in count(1):
                yield {"n": n}
        finally:
            closed.append(True)

    @register
    def cursor():
        database = sqlite3.connect(":memory:")  # which refuses any other thread
        database.row_factory = sqlite3.Row
        return database.execute("WITH t(n) AS (SELECT 1 UNION SELECT n + 1 FROM t) SELECT n FROM t")

    with Client(connector) as client:
        result = client.call(tool)
        assert closed == ([] if tool == "cursor" else [True])
    assert result.data == [{"n": 1}, {"n": 2}]
    assert "first 2 items; there are more" in result.text
