import pytest

from tests.pipeline.upstream import Upstream

RAISED_BUDGET = {"requests": 1_000_000}


@pytest.fixture
async def up(stack):
    return await stack.enter_async_context(Upstream().serving())
