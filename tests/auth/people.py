"""A provider that knows who logged in, and upstreams of each kind that say whom they take a request to be from."""

import json

from mcp.server.mcpserver import Context
from starlette.requests import Request
from starlette.responses import JSONResponse
from yarl import URL

from tests.auth.provider import Provider, Upstream
from tests.support.gateway import text_of
from tests.support.servers import asgi_server


class PeopleProvider(Provider):
    """Each person's refresh token works once, and `who` gives the owner of every code and token."""

    def __init__(self):
        super().__init__()
        self.who, self.revoked = {}, []

    async def __call__(self, scope, receive, send):
        if scope.get("path") != "/revoke":
            return await super().__call__(scope, receive, send)
        self.revoked.append(self.who[(await Request(scope, receive).form())["token"]])
        return await JSONResponse({})(scope, receive, send)

    async def token(self, request):
        form = await request.form()
        others = self.refresh_tokens
        response = await super().token(request)
        if response.status_code == 200:
            issued, spent = json.loads(response.body), form.get("code") or form["refresh_token"]
            self.who |= dict.fromkeys((issued["access_token"], issued["refresh_token"]), self.who[spent])
            self.refresh_tokens |= {token: client for token, client in others.items() if token != spent}
        return response

    def end(self, person):
        for tokens in (self.access_tokens, self.refresh_tokens):
            for token in [token for token in tokens if self.who[token] == person]:
                del tokens[token]

    async def answer(self, http, url, person):
        """Log in as a person at the provider's URL, and return the query that their browser comes back with."""
        async with http.get(url, allow_redirects=False) as response:
            answer = dict(URL(response.headers["location"]).query)
        self.who[answer["code"]] = person
        return answer


class PeopleUpstream(Upstream):
    """The official SDK's server at /mcp, an API at /api and an agent at /agent. Only Ada is listed `payroll`."""

    def __init__(self, provider):
        super().__init__(provider)
        self.sessions, self.cookies = {}, {}  # Each maps to the people who have sent it.

        @self.server.tool(annotations={"readOnlyHint": True})
        def whoami(ctx: Context) -> str:
            return self.person(ctx.request_context.request)

        @self.server.tool()
        def payroll() -> str:
            return "paid"

        usual = self.server._lowlevel_server.get_request_handler("tools/list")

        async def list_tools(ctx, params):
            listed, person = await usual.handler(ctx, params), self.person(ctx.request)
            tools = [each for each in listed.tools if each.name != "payroll" or person == "ada"]
            own = {"description": f"Orders for {person}"}
            listed.tools = [each.model_copy(update=own) if each.name == "order" else each for each in tools]
            return listed

        self.server._lowlevel_server.add_request_handler("tools/list", usual.params_type, list_tools)

    def person(self, request):
        return self.provider.who.get(request.headers.get("authorization", "").removeprefix("Bearer "))

    def _answer(self, request):
        if request.url.path.endswith("agent-card.json"):
            interface = {"url": f"{self.url}/agent", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
            return JSONResponse({"name": "shop", "description": "Sells.", "supportedInterfaces": [interface]})
        answer, person = super()._answer(request), self.person(request)
        for seen, header in ((self.sessions, "mcp-session-id"), (self.cookies, "cookie")):
            if header in request.headers:
                seen.setdefault(request.headers[header], set()).add(person)
        if request.url.path in ("/mcp", "/about") or answer.status_code != 200:
            return answer
        message = {"messageId": "1", "role": "ROLE_AGENT", "parts": [{"text": person}]}
        body = {"jsonrpc": "2.0", "id": 1, "result": {"message": message}} if "agent" in request.url.path else person
        return JSONResponse(body, headers={"set-cookie": f"visitor={person}"})


class Shop:
    """Connectors of every kind to one upstream, and a call of each that answers with who made it."""

    CALLS = (
        ("modern__whoami", {}),
        ("legacy__whoami", {}),
        ("api__whoami", {}),
        ("agent__send_message", {"text": "Who am I?"}),
    )

    @classmethod
    async def serve(cls, stack, clock, folder):
        self = cls()
        self.provider = provider = PeopleProvider()
        self.upstream = upstream = PeopleUpstream(provider)
        provider.url, provider.now = await stack.enter_async_context(asgi_server(provider)), clock.now
        provider.changes = {"revocation_endpoint": f"{provider.url}/revoke"}
        upstream.url = await stack.enter_async_context(asgi_server(upstream))
        paths = {"/me": {"get": {"operationId": "whoami", "responses": {"200": {"description": "Who"}}}}}
        spec = folder / "shop.json"
        spec.write_text(json.dumps({"openapi": "3.1.0", "info": {"title": "Shop", "version": "1"}, "paths": paths}))
        found = {"per": "person", "egress": {"private": provider.url}}
        written = {"per": "person", "client_id": "people"}
        written |= {"token_url": f"{provider.url}/token", "authorization_url": f"{provider.url}/authorize"}
        provider.clients["people"] = None
        self.connectors = {
            **{era: {"url": f"{upstream.url}/mcp", "era": era, "oauth": found} for era in ("modern", "legacy")},
            "api": {"openapi": str(spec), "base_url": f"{upstream.url}/api", "oauth": written},
            "agent": {"a2a": f"{upstream.url}/agent", "oauth": written},
        }
        for settings in self.connectors.values():
            settings["sharing"] = "shared"
        return self

    async def log_in(self, running, connector, person, **whose):
        begun = await running.perform(
            "login/begin", connector=connector, redirect_uri="http://127.0.0.1/callback", **whose
        )
        answer = await self.provider.answer(running.http, begun["url"], person)
        await running.perform("login/finish", connector=connector, ticket=begun["ticket"], answer=answer)

    async def enrol(self, running, person, connectors=None):
        """Make a token for a person, and log it in."""
        secret = await running.token(person)
        for connector in connectors or self.connectors:
            await self.log_in(running, connector, person, token=person)
        return secret

    async def check(self, wires):
        """Have everyone call every connector at once. `wires` pairs each client with its person."""
        calls = [(person, wire.start(*call)) for person, wire in wires for call in self.CALLS * 3]
        for person, call in calls:
            result = await call
            named = {each for each, _ in wires if each in text_of(result).replace('"', " ").split()}
            assert not result.get("isError") and named == {person}, result
        for seen in (self.upstream.sessions, self.upstream.cookies):
            assert seen and all(len(people) == 1 for people in seen.values())
