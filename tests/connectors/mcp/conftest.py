import pytest

from tests.support.misbehaving import stdio
from tests.support.misbehaving_http import http_server


@pytest.fixture
def upstream(stack):
    """`await upstream(era, **options)` runs the misbehaving server over HTTP."""
    return lambda *args, **options: stack.enter_async_context(http_server(*args, **options))


@pytest.fixture
def front(start):
    """`await front(connector, **settings)` gives a gateway that calls the connector `bad`, and a client of it."""

    async def run(connector, **settings):
        gateway = await start({"bad": connector if isinstance(connector, dict) else {"url": connector.url}}, **settings)
        return gateway, await gateway.wire()

    return run


@pytest.fixture(params=["stdio", "legacy", "modern", "sse"])
async def any_transport(request, upstream):
    return stdio() if request.param == "stdio" else {"url": (await upstream(request.param)).url}
