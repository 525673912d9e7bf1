"""An OAuth and OpenID provider, and an upstream that wants its tokens. PyJWT signs, so the gateway meets a stranger."""

import asyncio
import base64
import hashlib
import secrets
import time
from collections import Counter
from functools import cache
from urllib.parse import unquote

import jwt
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from mcp.server.mcpserver import MCPServer
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse
from starlette.routing import Route
from yarl import URL

AUDIENCE = "https://gateway.example/mcp"
CLIENT_SECRET = "s3cret +/:&=value"


@cache
def key(kid):
    return rsa.generate_private_key(65537, 2048) if kid.startswith("rsa") else ec.generate_private_key(ec.SECP256R1())


def algorithm(kid):
    return "RS256" if kid.startswith("rsa") else "ES256"


class Provider:
    def __init__(self):
        self.url, self.now = None, time.time
        self.kids, self.changes, self.token_changes = ["rsa-1", "ec-1"], {}, {}
        self.asked = Counter()
        self.clients = {"gateway": CLIENT_SECRET}
        self.codes, self.refresh_tokens, self.access_tokens = {}, {}, {}
        self.last_form = self.last_login = None
        self.down, self.rotates, self.issues_jwts = False, True, False
        self.answering = asyncio.Event()
        self.answering.set()
        routes = [
            Route("/realm/.well-known/openid-configuration", self.metadata),
            Route("/keys", self.keys),
            Route("/register", self.register, methods=["POST"]),
            Route("/authorize", self.authorize),
            Route("/token", self.token, methods=["POST"]),
        ]
        self._app = Starlette(routes=routes)

    async def __call__(self, scope, receive, send):
        is_down = self.down and scope["type"] == "http"
        await (JSONResponse({}, 503) if is_down else self._app)(scope, receive, send)

    @property
    def issuer(self):
        return f"{self.url}/realm"

    def claims(self, **changes):
        usual = {"iss": self.issuer, "aud": AUDIENCE, "sub": "subject-1", "exp": int(self.now()) + 120}
        usual |= {"scope": "openid tools", "preferred_username": "first.person", "jti": secrets.token_hex(4)}
        return {name: value for name, value in (usual | changes).items() if value is not None}

    def jwt(self, kid="rsa-1", signer=None, alg=None, **changes):
        return jwt.encode(self.claims(**changes), key(signer or kid), alg or algorithm(kid), {"kid": kid})

    async def metadata(self, request):
        usual = {f"{name}_endpoint": f"{self.url}/{path}" for name, path in _ENDPOINTS.items()}
        usual |= {"issuer": self.issuer, "jwks_uri": f"{self.url}/keys", "response_types_supported": ["code"]}
        usual |= {"code_challenge_methods_supported": ["S256"], "scopes_supported": ["offline_access"]}
        return JSONResponse(usual | {"authorization_response_iss_parameter_supported": True} | self.changes)

    async def keys(self, request):
        self.asked["keys"] += 1
        public = [
            jwt.get_algorithm_by_name(algorithm(kid)).to_jwk(key(kid).public_key(), as_dict=True) | {"kid": kid}
            for kid in self.kids
        ]
        return JSONResponse({"keys": [{"kty": "EC", "crv": "P-999", "x": "AA", "y": "AA"}, {"kty": "new"}, *public]})

    async def register(self, request):
        self.asked["register"] += 1
        self.clients[client_id := secrets.token_hex(4)] = None
        return JSONResponse(await request.json() | {"client_id": client_id}, 201)

    async def authorize(self, request):
        self.last_login = asked = dict(request.query_params)
        self.codes[code := secrets.token_hex(8)] = asked
        answer = {"code": code, "state": asked["state"], "iss": self.issuer}
        return RedirectResponse(str(URL(asked["redirect_uri"]).with_query(answer)), 302)

    async def token(self, request):
        self.last_form = form = dict(await request.form())
        client, secret = form.get("client_id"), form.get("client_secret")
        if basic := request.headers.get("authorization"):
            client, secret = map(unquote, base64.b64decode(basic.split()[1]).decode().split(":"))
        self.asked[grant := form["grant_type"]] += 1
        await self.answering.wait()
        if self.clients.get(client, 0) != secret:
            return JSONResponse({"error": "invalid_client", "error_description": f"{secret} is wrong"}, 401)
        if not self._honours(grant, client, form):
            return JSONResponse({"error": "invalid_grant"}, 400)
        access = self.jwt(aud=form["resource"]) if self.issues_jwts else f"at{secrets.token_hex(8)}"
        self.access_tokens[access] = (self.now() + 3600, form.get("resource"))
        issued = {"access_token": access, "token_type": "Bearer", "expires_in": 3600}
        if grant == "authorization_code" or (grant == "refresh_token" and self.rotates):
            self.refresh_tokens = {f"rt{secrets.token_hex(8)}": client}
            issued["refresh_token"] = next(iter(self.refresh_tokens))
        return JSONResponse(issued | self.token_changes)

    def _honours(self, grant, client, form):
        if grant == "authorization_code":
            asked = self.codes.pop(form["code"], {})
            proof = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest()).rstrip(b"=")
            given = (proof.decode(), client, form["redirect_uri"], form.get("resource"))
            return given == tuple(map(asked.get, ("code_challenge", "client_id", "redirect_uri", "resource")))
        return grant == "client_credentials" or self.refresh_tokens.get(form["refresh_token"]) == client


_ENDPOINTS = {"authorization": "authorize", "token": "token", "registration": "register"}


def tools():
    server = MCPServer("shop")
    server.orders = []

    @server.tool(annotations={"readOnlyHint": True})
    def echo(text: str = "hello") -> str:
        return text

    @server.tool()
    def order(item: int = 0) -> str:
        server.orders.append(item)
        return "ordered"

    return server


class Upstream:
    """It takes only live tokens that were issued for it."""

    def __init__(self, provider):
        self.provider, self.server = provider, tools()
        self.url, self.changes, self.refuses, self.got = None, {}, False, []
        self.is_provider = False
        self._app = self.server.streamable_http_app()

        @self.server.tool()
        def blurt() -> str:
            return " ".join([*provider.access_tokens, *provider.refresh_tokens, CLIENT_SECRET])

    async def __call__(self, scope, receive, send):
        await (self._app if scope["type"] != "http" else self._answer(Request(scope)))(scope, receive, send)

    def _answer(self, request):
        if self.is_provider and request.url.path not in ("/about", "/mcp"):
            return self.provider
        if request.url.path == "/about":
            about = {"resource": f"{self.url}/mcp", "authorization_servers": [self.provider.issuer]}
            return JSONResponse(about | self.changes)
        self.got.append(token := request.headers.get("authorization", "").removeprefix("Bearer "))
        ends, resource = self.provider.access_tokens.get(token, (0, None))
        if self.refuses or ends < self.provider.now() or not request.url.path.startswith(URL(resource).path):
            challenge = f'Bearer resource_metadata="{self.url}/about", scope="shop.read shop.write"'
            return JSONResponse({}, 401, {"www-authenticate": challenge})
        return self._app if request.url.path == "/mcp" else JSONResponse({"path": request.url.path})
