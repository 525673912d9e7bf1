import pytest

from tests.pipeline.upstream import Upstream


@pytest.fixture
async def up(stack):
    return await stack.enter_async_context(Upstream().serving())
