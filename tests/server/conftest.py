import logging

import pytest

from tests.server import plain
from tests.support.servers import asgi_server


@pytest.fixture
async def start_plain(start, stack, caplog):
    """`await start_plain(**settings)` runs a gateway in front of the plain server. It must log no error."""
    url = await stack.enter_async_context(asgi_server(plain.app)) + "/mcp"
    yield lambda **settings: start({"plain": {"url": url}}, **{"mask": False, **settings})
    assert [record for record in caplog.get_records("call") if record.levelno >= logging.ERROR] == []
