import json
import re

import pytest

from swarmgate.auth.master_key import MasterKey
from tests.auth.provider import Provider, Upstream
from tests.support.clock import SkippingClock
from tests.support.servers import asgi_server


async def refusal(running, operation, **arguments):
    """Why an operation fails."""
    auth = {"authorization": f"Bearer {MasterKey.load().cli_token}"}
    async with running.http.post(f"{running.url}/api/{operation}", json=arguments, headers=auth) as response:
        assert response.status == 400
        return (await response.json())["error"]


class Visitor:
    """Someone with a token or a JWT, who uses the admin API and the console. Answers are (status, text)."""

    def __init__(self, running, credential):
        self.running, self.credential, self.cookie, self.csrf = running, credential, "", ""

    async def _send(self, path, body, headers):
        method, url = "GET" if body is None else "POST", f"{self.running.url}/{path}"
        async with self.running.http.request(method, url, json=body, headers=headers) as response:
            self.cookie = next((each.value for each in response.cookies.values()), self.cookie)
            return response.status, await response.text()

    async def api(self, name, arguments):
        return await self._send(f"api/{name}", arguments, {"authorization": f"Bearer {self.credential}"})

    async def visit(self, path, body=None):
        """Every replica is asked under one name, as through a load balancer."""
        headers = {"host": "localhost", "cookie": f"swarmgate={self.cookie}", "x-csrf-token": self.csrf}
        return await self._send(f"console/{path}", body, headers)

    async def press(self, name, arguments):
        return await self.visit(f"api/{name}", arguments)

    async def link(self, through):
        """The code of a new link, made through `api` or `press`."""
        answer = json.loads((await through("console/link", {}))[1])
        return answer.get("result", answer)["path"].partition("#")[2]

    async def sign_in(self, code=None):
        assert (await self.visit("sign-in", {"credential": code or await self.link(self.api)}))[0] == 200
        self.csrf = re.search(r'data-csrf="(\w+)"', (await self.visit("cost"))[1])[1]
        return self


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
