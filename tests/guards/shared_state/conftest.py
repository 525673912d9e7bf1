import pytest

from tests.guards.shared_state.shop import Shop


@pytest.fixture
def shop(stack):
    """`await shop(rules, listed)` serves a shop whose `config` has those rules."""

    async def serve(rules, listed=None, **settings):
        served = await stack.enter_async_context(Shop(listed or rules).serving())
        served.config |= {"tools": rules, **settings}
        return served

    return serve
