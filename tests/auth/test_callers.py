"""Callers who sign in with a provider's JWT."""

import asyncio
import json

import httpx2
import jwt
import pytest
from mcp import Client
from mcp.client.auth import OAuthClientProvider
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.auth import AuthorizationCodeResult, OAuthClientMetadata
from yarl import URL

from tests.auth.conftest import refusal
from tests.auth.provider import AUDIENCE, tools
from tests.support.clock import eventually
from tests.support.gateway import Wire, code_of, text_of
from tests.support.ports import free_port

GRANTS = [
    {"when": {"realm_access.roles": "operator", "email_verified": True}, "admin": True},
    {"when": {"groups": ["audit", "support"]}, "read_only": True},
    {"when": {"scope": "tools"}},
]


@pytest.fixture
def oidc(provider):
    return lambda **changes: {"oidc": {"issuer": provider.issuer, "audience": AUDIENCE, "grants": GRANTS} | changes}


async def knock(running, token):
    """The status, challenge and body that a token gets."""
    wire = Wire(running, "modern", token, None, {})
    if token is None:
        del wire.headers["authorization"]
    async with wire.post("tools/list") as response:
        return response.status, response.headers.get("www-authenticate"), await response.text()


async def test_only_a_grant_that_says_so_lets_its_callers_confirm(start, oidc, provider):
    running = await start({}, auth=oidc(grants=[{"when": {"sub": "person"}, "confirms": True}, {"allow": "*"}]))
    for subject in ("person", "robot"):
        await knock(running, provider.jwt(sub=subject))
    assert [each["scopes"]["confirms"] for each in await running.perform("tokens/list")] == [True, False]


async def status(running, token):
    return (await knock(running, token))[0]


async def test_bad_tokens_get_401_and_the_reason(start, provider, oidc):
    running, now = await start({}, auth=oidc()), int(provider.now())
    good = provider.jwt()
    head, _, signature = good.split(".")
    bad = [
        (provider.jwt(aud="https://other.example/mcp"), "another audience"),
        (provider.jwt(aud=[]), "another audience"),
        (provider.jwt(aud=None), "another audience"),
        (provider.jwt(iss=provider.issuer + "/"), "another issuer"),
        (provider.jwt(exp=now - 60), "is expired"),
        (provider.jwt(exp=None), "no valid expiry"),
        (provider.jwt(exp=float("nan")), "no valid expiry"),
        (provider.jwt(exp=10**400), "not a valid JWT"),
        (provider.jwt(nbf=now + 600), "not valid yet"),
        (provider.jwt(sub=None), "no subject"),
        (provider.jwt(sub=""), "no subject"),
        (jwt.encode(provider.claims(), None, "none", {"kid": "rsa-1"}), "auth.oidc.algorithms"),
        (jwt.encode(provider.claims(), "k" * 32, "HS256", {"kid": "rsa-1"}), "auth.oidc.algorithms"),
        (provider.jwt(alg="RS512"), "auth.oidc.algorithms"),
        (provider.jwt("ec-1", signer="ec-2"), "not signed by the provider"),
        (provider.jwt("rsa-1", signer="ec-1", alg="ES256"), "not a valid JWT"),
        (f"{head}.{provider.jwt(sub='other').split('.')[1]}.{signature}", "not signed by the provider"),
        *((text, "not a valid JWT") for text in ("..", "a.b.c", "W10.e30.", "e30.e30.", "é.é.é")),
    ]
    for token, reason in bad:
        code, challenge, body = await knock(running, token)
        assert (code, reason in body) == (401, True), (reason, body)
        assert challenge.startswith('Bearer error="invalid_token", resource_metadata=')
    assert await running.perform("tokens/list") == []
    for token in (good, provider.jwt("ec-1"), provider.jwt(aud=["x", AUDIENCE], nbf=now + 10), await running.token()):
        assert await status(running, token) == 200


async def test_challenges_lead_to_the_metadata(start, provider, oidc):
    running = await start({}, auth=oidc(), public_url="https://gateway.example/tools")
    path = "/.well-known/oauth-protected-resource/mcp"
    where = f'resource_metadata="https://gateway.example/tools{path}", scope="tools"'
    assert (await knock(running, None))[:2] == (401, f"Bearer {where}")
    refused = await knock(running, provider.jwt(scope="toolset"))
    assert refused[:2] == (403, f'Bearer error="insufficient_scope", {where}')
    async with running.http.get(running.url + path) as response:
        about = await response.json()
    assert about["resource"] == "https://gateway.example/tools/mcp"
    assert (about["authorization_servers"], about["scopes_supported"]) == ([provider.issuer], ["tools"])


async def test_the_official_client_signs_in_by_itself(start, provider, oidc, sdk_server):
    listen, provider.issues_jwts, back = f"127.0.0.1:{free_port()}", True, {}
    running = await start(
        {"shop": await sdk_server(tools())}, listen=listen, auth=oidc(audience=f"http://{listen}/mcp")
    )

    async def browse(url):
        async with running.http.get(url, allow_redirects=False) as response:
            back.update(URL(response.headers["location"]).query)

    async def answer(*_):
        return AuthorizationCodeResult(**back)

    class Forgetful:
        async def get_tokens(self, *_):
            return None

        get_client_info = set_tokens = set_client_info = get_tokens

    about = OAuthClientMetadata(redirect_uris=[f"{provider.url}/back"], token_endpoint_auth_method="none")
    auth = OAuthClientProvider(f"{running.url}/mcp", about, Forgetful(), browse, answer)
    async with (
        httpx2.AsyncClient(auth=auth, trust_env=False) as http,
        Client(streamable_http_client(f"{running.url}/mcp", http_client=http)) as client,
    ):
        assert text_of(await client.call_tool("shop__echo", {})) == "hello"
    assert "tools" in provider.last_login["scope"].split()


async def test_the_first_matching_grant_gives_the_scopes(start, provider, oidc, sdk_server):
    running = await start({"shop": await sdk_server(tools())}, auth=oidc())
    reader, writer = [await running.wire(token=provider.jwt(groups=groups)) for groups in (["x", "support"], "x audit")]
    assert code_of(await reader.call("shop__order")) == "FORBIDDEN"
    assert text_of(await writer.call("shop__order")) == "ordered"
    operator = {"realm_access": {"roles": ["operator"]}}
    for claims, expected in (
        ({"scope": "tools admin", "admin": True}, 403),
        (operator | {"email_verified": False}, 403),
        (operator | {"email_verified": True}, 200),
    ):
        headers = {"authorization": f"Bearer {provider.jwt(**claims)}"}
        async with running.http.post(f"{running.url}/api/tokens/list", json={}, headers=headers) as response:
            assert response.status == expected


async def test_a_session_a_handoff_and_a_budget_outlive_a_jwt(start, provider, oidc, sdk_server):
    shop = await sdk_server(tools()) | {"expose": "handoff"}
    running = await start({"shop": shop}, auth=oidc(), budget={"per_token": {"requests": 2}})
    wire = await running.wire("legacy", first := provider.jwt())
    opened = await wire.call("gateway__handoff", {"specialist": "shop", "intent": "echo"})
    call = {"handle": opened["structuredContent"]["handle"], "tool": "shop__echo", "arguments": {}}
    await running.clock.skip(160)
    assert await status(running, first) == 401
    wire.headers["authorization"] = f"Bearer {provider.jwt(sub='subject-2')}"
    async with wire.post("ping") as response:
        assert response.status == 404
    wire.headers["authorization"] = f"Bearer {provider.jwt('ec-1')}"
    assert text_of(await wire.call("gateway__call", call)) == "hello"
    assert code_of(await wire.call("gateway__call", call)) == "BUDGET_EXCEEDED"


async def test_expiry_ends_a_stream_and_lets_a_call_finish(start, provider, oidc, sdk_server):
    server, began, go = tools(), asyncio.Event(), asyncio.Event()

    @server.tool()
    async def slow() -> str:
        began.set()
        await go.wait()
        return "done"

    running = await start({"shop": await sdk_server(server)}, auth=oidc())
    wire = await running.wire(token=provider.jwt())
    call = wire.start("shop__slow")
    listening = asyncio.ensure_future(wire.request("subscriptions/listen", {"notifications": {}}))
    await eventually(lambda: began.is_set() and wire.heard)
    await running.clock.skip(160)
    assert "result" in await listening
    go.set()
    assert text_of(await call) == "done"


async def test_the_chain_names_nobody_and_revocation_lasts(project, provider, oidc, sdk_server):
    files = project({"shop": await sdk_server(tools())}, auth=oidc())
    async with files.run() as running:
        wires = [await running.wire(token=provider.jwt()) for _ in range(5)]
        await asyncio.gather(*(wire.call("shop__echo") for wire in wires))
        (caller,) = await running.perform("tokens/list")
        assert caller["name"] == "oidc:first.person"
        await running.perform("tokens/revoke", name=caller["name"])
        assert await status(running, wires[0].token) == 401
    assert [each["token"] for each in files.records(event="call")] == [caller["id"]] * 5
    assert [each["subject"] for each in files.records(event="token.sign_in")] == [caller["id"]]
    chain = json.dumps(files.records())
    assert "first.person" not in chain and "subject-1" not in chain
    async with files.run() as running:
        assert "is revoked" in (await knock(running, provider.jwt(groups="audit")))[2]
        assert await status(running, provider.jwt(sub="subject-2")) == 200


async def test_a_halt_follows_a_caller_and_no_namesake(start, provider, oidc, sdk_server):
    running = await start({"shop": await sdk_server(tools())}, auth=oidc())

    async def code(**claims):
        return code_of(await (await running.wire(token=provider.jwt(**claims))).call("shop__echo"))

    assert await code() is None
    (caller,) = await running.perform("tokens/list")
    await running.perform("halts/halt", token=caller["name"])
    assert [await code(), await code(sub="subject-2")] == ["HALTED", None]
    assert caller["id"] in await refusal(running, "halts/resume", token=caller["name"])
    await running.perform("halts/resume", token=caller["id"])
    assert await code() is None


async def test_keys_rotate_and_strangers_cannot_flood_the_provider(start, provider, oidc):
    running, old = await start({}, auth=oidc()), provider.jwt(exp=provider.now() + 9000)
    assert await asyncio.gather(*(status(running, old) for _ in range(50))) == [200] * 50
    assert provider.asked["keys"] == 1
    provider.kids.append("ec-2")
    await running.clock.skip(11)
    assert await status(running, provider.jwt("ec-2")) == 200
    await running.clock.skip(11)
    strangers = [provider.jwt(f"ec-x{number}", signer="ec-3") for number in range(50)]
    assert await asyncio.gather(*(status(running, each) for each in strangers)) == [401] * 50
    assert provider.asked["keys"] == 3
    provider.kids.remove("rsa-1")
    assert await status(running, old) == 200
    await running.clock.skip(301)
    assert await status(running, old) == 401


async def test_keys_serve_for_a_while_when_the_provider_is_down(start, provider, oidc):
    running, token = await start({}, auth=oidc()), provider.jwt(exp=provider.now() + 9000)
    for provider.down, skip, expected in ((True, 0, 503), (False, 11, 200), (True, 600, 200), (True, 3600, 503)):
        await running.clock.skip(skip)
        assert await status(running, token) == expected
    assert await status(running, await running.token()) == 200


async def test_metadata_is_not_taken_on_trust(start, provider, oidc, upstream, caplog):
    running = await start({}, auth=oidc())
    for changes, reason in (
        ({"jwks_uri": f"{upstream.url}/keys"}, "to auth.oidc.egress.private"),
        ({"issuer": f"{provider.url}/other"}, "is for another issuer"),
        ({"issuer": f"{provider.issuer}/"}, "write exactly that"),
    ):
        provider.changes = changes
        await running.clock.skip(11)
        assert await status(running, provider.jwt()) == 503
        assert reason in caplog.text
    assert upstream.got == []


async def test_what_callers_can_grow_is_bounded(start, provider, oidc):
    running = await start({}, auth=oidc(), limits={"checked_jwts": 3, "signed_in_callers": 2})
    tokens = [provider.jwt("ec-1", sub=f"s{number % 2}") for number in range(6)]
    assert [await status(running, each) for each in tokens * 2] == [200] * 12
    assert len(running.gateway.reloader.callers.checked) == 3
    assert await status(running, provider.jwt(sub="s2")) == 503


async def test_expired_jwts_are_not_kept(start, provider, oidc):
    running = await start({}, auth=oidc())
    provider.now = running.clock.now
    assert [await status(running, provider.jwt("ec-1")) for _ in range(5)] == [200] * 5
    assert await status(running, provider.jwt("ec-1", exp=int(provider.now()) + 3600)) == 200
    await running.clock.skip(200)
    assert await status(running, provider.jwt("ec-1")) == 200
    assert len(running.gateway.reloader.callers.checked) == 2


async def test_a_claim_that_the_provider_left_out_never_leads_to_a_later_grant(start, provider, oidc):
    grants = [
        {"when": {"sub": "chief"}},
        {"when": {"groups": "contractors", "tid": "ours"}, "read_only": True},
        {"when": {"roles": "guest"}, "read_only": True},
        {"allow": "*"},
    ]
    running = await start({}, auth=oidc(grants=grants))
    elsewhere = {"_claim_names": {"groups": "src1"}, "_claim_sources": {"src1": {"endpoint": provider.url}}}
    for overage in (elsewhere, {"hasgroups": True}, {"hasgroups": "true"}):
        code, _, body = await knock(running, provider.jwt(tid="ours", roles=["staff"], **overage))
        assert code == 403 and "left the claim groups out" in body
        # Entra can be set to write groups into `roles`.
        assert "left the claim roles out" in (await knock(running, provider.jwt(**overage)))[2]
        assert await status(running, provider.jwt(sub="chief", tid="ours", **overage)) == 200
        assert await status(running, provider.jwt(tid="theirs", roles=["staff"], **overage)) == 200
    assert await status(running, provider.jwt(tid="ours")) == 200


@pytest.mark.parametrize(
    ("issuer", "audience", "scope"),
    [
        ("https://login.example", "tools-api", "tools"),
        ("https://login.microsoftonline.com/a-tenant/v2.0", ["an-app-id", AUDIENCE], f"{AUDIENCE}/tools"),
        ("https://sts.windows.net/a-tenant/", "api://an-app-id", "api://an-app-id/tools"),
    ],
)
async def test_scp_is_advertised_as_the_provider_wants_it_asked_for(start, oidc, issuer, audience, scope):
    grants = [{"when": {"scp": "manage"}, "role": "admin"}, {"when": {"scp": "tools"}}]
    running = await start({}, auth=oidc(issuer=issuer, audience=audience, grants=grants))
    assert f'scope="{scope}"' in (await knock(running, None))[1]
    async with running.http.get(f"{running.url}/.well-known/oauth-protected-resource/mcp") as response:
        assert (await response.json())["scopes_supported"] == [scope]
