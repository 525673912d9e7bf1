import pytest

from swarmgate.auth.master_key import MasterKey
from tests.auth.provider import Provider, Upstream
from tests.support.clock import SkippingClock
from tests.support.servers import asgi_server


async def refusal(running, act, **arguments):
    """Why an act fails."""
    auth = {"authorization": f"Bearer {MasterKey.load().cli_token}"}
    async with running.http.post(f"{running.url}/api/{act}", json=arguments, headers=auth) as response:
        assert response.status == 400
        return (await response.json())["error"]


@pytest.fixture
def clock():
    return SkippingClock()


@pytest.fixture
async def provider(stack, clock):
    provider = Provider()
    provider.url, provider.now = await stack.enter_async_context(asgi_server(provider)), clock.now
    return provider


@pytest.fixture
async def upstream(stack, provider):
    upstream = Upstream(provider)
    upstream.url = await stack.enter_async_context(asgi_server(upstream))
    return upstream


@pytest.fixture
def start(project, stack, clock):
    """The gateway shares the provider's clock."""
    return lambda connectors, **settings: stack.enter_async_context(project(connectors, **settings).run(clock))
