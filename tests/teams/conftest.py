"""A team's setup from programs that others wrote: two OpenID providers, an MCP server, MCP clients and Chromium.

The providers are at `localhost` and the gateway at 127.0.0.1, so that a browser treats them as different sites.
"""

import asyncio
import json
import re
from contextlib import AsyncExitStack, asynccontextmanager
from itertools import count, cycle
from pathlib import Path

import aiohttp
import httpx2
import jwt
import pytest
import pytest_asyncio
from aiohttp import web
from mcp import Client
from mcp.client.oauth import BrowserAuth
from mcp.client.streamable_http import streamable_http_client
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import AccessToken
from mcp.server.auth.settings import AuthSettings
from mcp.server.mcpserver import MCPServer
from playwright.async_api import async_playwright, expect

from tests.console.conftest import FRUGAL
from tests.support.clock import SkippingClock
from tests.support.gateway import MASTER_KEY, Project, code_of, text_of, write_config
from tests.support.outside import npm_packages, program
from tests.support.ports import free_port
from tests.support.servers import asgi_server, listening

OIDC_PROVIDER = "9.16.1"
CLIENT_SECRET = "made-up s3cret+/:&="
ONLY_LOOPBACK = ["--disable-gpu", "--host-resolver-rules=MAP localhost 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
_HOP_BY_HOP = {"connection", "content-length", "transfer-encoding"}


def start_provider(stack, **settings):
    """Run oidc-provider until the stack closes, and return its issuer."""
    modules = npm_packages(f"oidc-provider-{OIDC_PROVIDER}", f"oidc-provider@{OIDC_PROVIDER}")
    settings["issuer"] = f"http://localhost:{(port := free_port())}"
    script = Path(__file__).with_name("provider.mjs")
    stack.enter_context(listening([program("node"), script, modules, json.dumps(settings)], port))
    return settings["issuer"]


def console_client(base_url):
    callback = f"{base_url}/console/signed-in"
    return {"client_id": "swarmgate-console", "client_secret": CLIENT_SECRET, "redirect_uris": [callback]}


async def start_tracker(stack):
    """Run an MCP server that has a provider of its own, and says who calls it. Return its URL and that provider."""
    issuer, url = start_provider(stack), f"http://127.0.0.1:{(port := free_port())}/mcp"
    keys = jwt.PyJWKClient(f"{issuer}/jwks")

    class Verifier:
        async def verify_token(self, token):
            key = await asyncio.to_thread(keys.get_signing_key_from_jwt, token)
            claims = jwt.decode(token, key, ["RS256"], audience=url, issuer=issuer)
            return AccessToken(token=token, client_id=claims["sub"], scopes=claims["scope"].split(), resource=url)

    auth = AuthSettings(
        issuer_url=issuer, resource_server_url=url, required_scopes=["tools"], validate_token_resource=True
    )
    server = MCPServer("tracker", token_verifier=Verifier(), auth=auth)

    @server.tool(annotations={"readOnlyHint": True})
    def whoami() -> str:
        return get_access_token().client_id

    await stack.enter_async_context(asgi_server(server.streamable_http_app(), port))
    return url, issuer


async def start_balancer(stack, port, replicas):
    """Send each request to the next replica."""
    turns = cycle(replicas)
    http = await stack.enter_async_context(aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar()))

    def passed(headers):
        return [(name, value) for name, value in headers.items() if name.lower() not in _HOP_BY_HOP]

    async def forward(request):
        sent = {"headers": passed(request.headers), "data": await request.read(), "allow_redirects": False}
        async with http.request(request.method, next(turns).url + request.raw_path, **sent) as answer:
            response = web.StreamResponse(status=answer.status, headers=passed(answer.headers))
            await response.prepare(request)
            async for chunk in answer.content.iter_any():
                await response.write(chunk)
            return response

    await (runner := web.ServerRunner(web.Server(forward, handler_cancellation=True), shutdown_timeout=0.1)).setup()
    stack.push_async_callback(runner.cleanup)
    await web.TCPSite(runner, "127.0.0.1", port).start()


class Person:
    """Someone with a browser and an MCP client. Their account at the tracker is their name with `-upstream`."""

    def __init__(self, name, base_url, page):
        self.name, self.base_url, self.page, self.trouble = name, base_url, page, []
        page.on("pageerror", lambda error: self.trouble.append(error))
        page.on("console", lambda said: "Content Security Policy" in said.text and self.trouble.append(said.text))
        page.on("dialog", lambda dialog: dialog.accept())
        self._visits = []
        self._auth = BrowserAuth("An agent", open_url=self._authorize_agent)

    async def _authorize_agent(self, url):
        async def visit():
            await self.page.goto(url)
            await self.answer_provider(self.name)

        self._visits.append(asyncio.create_task(visit()))

    async def answer_provider(self, account):
        """Fill in whichever of a provider's two pages it shows: the one for a name, and the one for consent."""
        if await self.page.locator("[name=login]").count():
            await self.page.locator("[name=login]").fill(account)
            await self.page.locator("[name=password]").fill("any")
            await self.press("Sign-in")
        await self.press("Continue")

    async def press(self, label):
        async with self.page.expect_navigation():
            await self.page.locator("a, button").get_by_text(label, exact=True).click()

    async def open(self, path):
        return (await self.page.goto(f"{self.base_url}/console/{path}")).status

    async def sign_in(self):
        """Sign in from the page that asks for it."""
        await self.press("Sign in with your work account")
        await self.answer_provider(self.name)

    async def log_in_upstream(self):
        await expect(self.page.locator("[name=login]")).to_be_visible()
        await self.answer_provider(f"{self.name}-upstream")

    async def sees(self, text):
        await expect(self.page.locator("main")).to_contain_text(text)

    @asynccontextmanager
    async def agent(self):
        """The official client, which is told only the gateway's URL, and signs in through the person's browser."""
        async with (
            httpx2.AsyncClient(auth=self._auth, timeout=60, trust_env=False, verify=False) as http,
            Client(streamable_http_client(f"{self.base_url}/mcp", http_client=http)) as client,
        ):
            await asyncio.gather(*self._visits)
            yield client

    async def whoami(self):
        """Who the tracker takes their agent for, or the code of the refusal."""
        async with self.agent() as agent:
            result = await agent.call_tool("tracker__whoami")
        return code_of(result) or text_of(result)

    async def link(self):
        async with self.agent() as agent:
            refusal = await agent.call_tool("tracker__whoami")
        assert code_of(refusal) == "LOGIN_REQUIRED", refusal
        return re.search(r"http://[^\s<]+", text_of(refusal))[0]


class Team:
    def __init__(self, base_url, replicas, browser):
        self.base_url, self.replicas, self.first, self.clock = base_url, replicas, replicas[0], replicas[0].clock
        self._browser, self._numbers, self.people = browser, count(1), []

    async def person(self, group="staff"):
        """Someone new, in a browser of their own. The provider puts them in the group that their name begins with."""
        page = await self._browser.new_page(viewport={"width": 1200, "height": 760})
        page.set_default_timeout(10_000)
        self.people.append(person := Person(f"{group}.{next(self._numbers)}", self.base_url, page))
        return person

    async def signed_in(self, group="staff"):
        await (person := await self.person(group)).open("account")
        await person.sign_in()
        await person.sees("Recent calls")
        return person

    async def connected(self):
        return {row["name"] for row in (await self.replicas[-1].perform("reports/logins"))["logins"]}


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def module_stack():
    async with AsyncExitStack() as stack:
        stack.enter_context(pytest.MonkeyPatch.context()).setenv("SWARMGATE_MASTER_KEY", MASTER_KEY)
        yield stack


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser(module_stack):
    playwright = await module_stack.enter_async_context(async_playwright())
    browser = await playwright.chromium.launch(executable_path=program("chromium"), args=ONLY_LOOPBACK + FRUGAL)
    module_stack.push_async_callback(browser.close)
    return browser


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def tracker(module_stack):
    return await start_tracker(module_stack)


@pytest_asyncio.fixture(scope="module", loop_scope="module", params=["alone", "fleet"])
async def shared_team(request, browser, tracker, tmp_path_factory):
    """One gateway without `public_url`, or two replicas behind a balancer. The provider gives pairwise subjects."""
    base_url, clock = f"http://127.0.0.1:{(port := free_port())}", SkippingClock()
    settings = {"listen": f"127.0.0.1:{port}"}
    if is_fleet := request.param == "fleet":
        redis, postgres = map(request.getfixturevalue, ("redis_server", "postgres_server"))
        redis.start()
        redis.empty()
        postgres.start()
        settings = {"public_url": base_url, "redis": redis.url, "database": postgres.new_database(postgres.migrated)}
    async with AsyncExitStack() as stack:
        issuer = start_provider(stack, clients=[console_client(base_url)], pairwise=True)
        grants = [{"when": {"groups": "admins"}, "role": "admin"}, {"when": {"groups": "staff"}}]
        oidc = {"issuer": issuer, "audience": f"{base_url}/mcp", "scopes": "tools", "grants": grants}
        oidc["console"] = {"client_id": "swarmgate-console", "client_secret": CLIENT_SECRET}
        connector = {"url": tracker[0], "oauth": {"per": "person", "issuer": tracker[1]}}
        replicas = []
        for _ in range(2 if is_fleet else 1):
            folder = tmp_path_factory.mktemp("gateway")
            write_config(folder, {"tracker": connector}, auth={"oidc": oidc}, limits={"login_wait": "1m"}, **settings)
            replicas.append(await stack.enter_async_context(Project(folder).run(clock)))
        if is_fleet:
            await start_balancer(stack, port, replicas)
        yield Team(base_url, replicas, browser)


@pytest_asyncio.fixture(loop_scope="module")
async def team(shared_team):
    yield shared_team
    people, shared_team.people = shared_team.people, []
    for person in people:
        await person.page.close()
    assert not [each for person in people for each in person.trouble]
