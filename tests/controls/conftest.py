import pytest

from tests.pipeline.upstream import Upstream
from tests.support.quick import cli  # noqa: F401


@pytest.fixture
async def up(stack):
    return await stack.enter_async_context(Upstream().serving())
