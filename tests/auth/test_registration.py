"""How the gateway becomes a client of an upstream's provider, tried on the official SDK's authorization server."""

import secrets
import time

import pytest
from mcp.server.auth.provider import AuthorizationCode, construct_redirect_uri
from mcp.server.auth.routes import create_auth_routes
from mcp.server.auth.settings import ClientRegistrationOptions
from mcp.shared.auth import OAuthClientInformationFull, OAuthToken
from pydantic import AnyHttpUrl
from starlette.applications import Starlette
from yarl import URL

from tests.auth.conftest import refusal
from tests.support.servers import asgi_server

BACK = "http://127.0.0.1:8976/callback"
BEGIN = {"connector": "shop", "redirect_uri": BACK}
DOCUMENT = "https://gateway.example/oauth/client.json"


class SdkProvider:
    """The storage behind the SDK's handlers, which make every check themselves."""

    def __init__(self):
        self.clients, self.codes, self.app = {}, {}, Starlette()

    async def __call__(self, scope, receive, send):
        await self.app(scope, receive, send)

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client):
        self.clients[client.client_id] = client

    async def authorize(self, client, params):
        asked = params.model_dump(include={"code_challenge", "redirect_uri", "redirect_uri_provided_explicitly"})
        code = secrets.token_hex(8)
        self.codes[code] = AuthorizationCode(
            code=code, scopes=params.scopes or [], expires_at=time.time() + 60, client_id=client.client_id, **asked
        )
        return construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, client, code):
        return self.codes.get(code)

    async def load_refresh_token(self, client, token):
        """The upstream knows none of these tokens, so the gateway tries to renew them. None refuses that."""

    async def exchange_authorization_code(self, client, code):
        return OAuthToken(access_token=secrets.token_hex(8), refresh_token=secrets.token_hex(8))


@pytest.fixture
async def sdk_provider(stack):
    provider = SdkProvider()
    provider.url = await stack.enter_async_context(asgi_server(provider))
    options = ClientRegistrationOptions(enabled=True, valid_scopes=["shop.read", "shop.write", "offline_access"])
    provider.app = Starlette(routes=create_auth_routes(provider, AnyHttpUrl(provider.url), None, options))
    return provider


def connector(upstream, **oauth):
    return {"url": f"{upstream.url}/mcp", "oauth": oauth}


async def log_in(running, name):
    """Return the query of the authorization request, after a login that worked."""
    begun = await running.perform("login/begin", connector=name, redirect_uri=BACK)
    async with running.http.get(begun["url"], allow_redirects=False) as response:
        assert response.status == 302, await response.text()
        answer = dict(URL(response.headers["location"]).query)
    assert (await running.perform("login/finish", connector=name, ticket=begun["ticket"], answer=answer))["renews"]
    return URL(begun["url"]).query


async def test_a_client_is_registered_with_the_scopes_that_it_asks_for(start, upstream, sdk_provider):
    running = await start({"shop": connector(upstream, issuer=sdk_provider.url)})
    asked = await log_in(running, "shop")
    assert sdk_provider.clients[asked["client_id"]].scope == asked["scope"] == "shop.read shop.write offline_access"


async def test_the_way_to_send_a_secret_can_be_chosen(start, upstream, sdk_provider):
    post = {"issuer": sdk_provider.url, "token_endpoint_auth_method": "client_secret_post"}
    own = {"client_id": "own", "client_secret": "a secret of its own"}
    sdk_provider.clients["own"] = OAuthClientInformationFull(
        **own, redirect_uris=[BACK], token_endpoint_auth_method="client_secret_post", scope="shop.read offline_access"
    )
    basic = post | {"token_endpoint_auth_method": "Client_Secret_Basic"}
    settings = {"own": post | own | {"scopes": "shop.read"}, "post": post, "basic": basic}
    running = await start({name: connector(upstream, **oauth) for name, oauth in settings.items()})
    clients = [sdk_provider.clients[(await log_in(running, name))["client_id"]] for name in settings]
    assert [each.token_endpoint_auth_method[14:] for each in clients] == ["post", "post", "basic"]


async def test_the_gateways_metadata_document_stands_in_for_registration(start, upstream, provider):
    chosen = connector(upstream, issuer=provider.issuer, client_id=DOCUMENT)
    connectors = {"shop": connector(upstream, issuer=provider.issuer), "chosen": chosen}
    running = await start(connectors, public_url="https://gateway.example/")
    async with running.http.get(running.url + URL(DOCUMENT).path) as response:
        client = OAuthClientInformationFull.model_validate(await response.json())
    assert (client.client_id, client.token_endpoint_auth_method, client.client_secret) == (DOCUMENT, "none", None)
    assert client.client_name and BACK in map(str, client.redirect_uris)

    provider.clients[DOCUMENT], provider.changes = None, {"client_id_metadata_document_supported": True}
    assert (await log_in(running, "shop"))["client_id"] != DOCUMENT
    assert (await log_in(running, "chosen"))["client_id"] == DOCUMENT
    provider.changes["registration_endpoint"] = None
    assert (await log_in(running, "shop"))["client_id"] == DOCUMENT
    assert provider.asked["register"] == 1


async def test_a_refusal_names_the_way_out(start, upstream, provider):
    running = await start({"shop": connector(upstream, issuer=provider.issuer)})
    async with running.http.get(running.url + URL(DOCUMENT).path) as response:
        assert response.status == 404
    tenant = f"{provider.url}/a-tenant"
    for changes, advice in (
        ({"registration_endpoint": None, "client_id_metadata_document_supported": True}, "https:// public_url"),
        ({"issuer": f"{provider.url}/{{tenantid}}/v2.0"}, "your tenant's id in place of {tenantid}"),
        (
            {"issuer": tenant},
            "if that is the provider that you mean, make it connectors.shop.oauth.issuer",
        ),
    ):
        provider.changes = changes
        assert advice in await refusal(running, "login/begin", **BEGIN)


async def test_the_advice_for_metadata_like_entras_leads_to_a_login(start, upstream, provider):
    provider.changes = {"code_challenge_methods_supported": None, "registration_endpoint": None}
    advised = {
        "authorization_url": f"{provider.url}/authorize",
        "token_url": f"{provider.url}/token",
        "scopes": "shop.read shop.write offline_access",
    }
    provider.clients["own"] = None
    mended = connector(upstream, **advised, client_id="own", send_resource=False)
    running = await start({"shop": connector(upstream, issuer=provider.issuer), "mended": mended})
    said = await refusal(running, "login/begin", **BEGIN)
    assert all(f"{key}: '{value}'" in said for key, value in advised.items()), said
    assert "client_id" in said and "send_resource: false" in said
    asked = await log_in(running, "mended")
    assert asked["code_challenge_method"] == "S256" and "resource" not in asked
