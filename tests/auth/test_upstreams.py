"""The gateway as an OAuth client."""

import asyncio
import json
import sys

import aiohttp
import pytest
from yarl import URL

from swarmgate.admin.check import check
from swarmgate.app import open_gateway
from swarmgate.config.load import load_config
from tests.auth.conftest import refusal
from tests.auth.provider import CLIENT_SECRET
from tests.support.clock import eventually
from tests.support.gateway import code_of, text_of


@pytest.fixture
def shop(provider, upstream):
    """The provider is found through the upstream, so the guard must be told that it is on loopback."""
    usual = {"egress": {"private": provider.url}}
    return lambda era="modern", **oauth: {"shop": {"url": f"{upstream.url}/mcp", "era": era, "oauth": usual | oauth}}


@pytest.fixture
def machine(provider):
    secret = {"client_id": "gateway", "client_secret": "${secret:shop}"}
    return {"grant": "client_credentials", "issuer": provider.issuer, "egress": {}, **secret}


async def browse(running):
    begun = await running.perform("login/begin", connector="shop", redirect_uri="http://127.0.0.1/callback")
    async with running.http.get(begun["url"], allow_redirects=False) as response:
        return {"connector": "shop", "ticket": begun["ticket"], "answer": dict(URL(response.headers["location"]).query)}


async def log_in(running):
    await running.perform("login/finish", **await browse(running))
    wire = await running.wire()
    assert text_of(await wire.call("shop__echo")) == "hello"
    return wire


async def echo(running):
    wire = await running.wire(token=await running.token("another"))
    return text_of(await wire.call("shop__echo"))


async def test_client_credentials(start, shop, machine, provider, upstream, era):
    running = await start(shop(era, **machine))
    await running.perform("secrets/set", name="shop", value="a wrong secret")
    wire = await running.wire()
    said = text_of(await wire.call("shop__echo"))
    assert "invalid_client" in said and "a wrong secret" not in said
    await running.perform("secrets/set", name="shop", value=CLIENT_SECRET)
    assert text_of(await wire.call("shop__echo")) == "hello"
    asked = {"grant_type": "client_credentials", "resource": f"{upstream.url}/mcp", "scope": "shop.read shop.write"}
    assert provider.last_form == asked
    provider.changes = {"token_endpoint_auth_methods_supported": ["client_secret_post"]}
    provider.asked.clear()
    await running.clock.skip(3600)
    assert text_of(await wire.call("shop__echo")) == "hello"
    assert (provider.asked["client_credentials"], provider.last_form["client_secret"]) == (1, CLIENT_SECRET)
    assert wire.token not in upstream.got


async def test_an_openapi_connector_takes_oauth(start, provider, upstream, machine, tmp_path):
    paths = {"/stock": {"get": {"operationId": "stock", "responses": {"200": {"description": "The stock"}}}}}
    spec = {"openapi": "3.1.0", "info": {"title": "Shop", "version": "1"}, "paths": paths}
    (tmp_path / "shop.json").write_text(json.dumps(spec))
    oauth = machine | {"token_url": f"{provider.url}/token", "client_secret": CLIENT_SECRET}
    del oauth["issuer"]
    running = await start({"shop": {"openapi": "shop.json", "base_url": f"{upstream.url}/api", "oauth": oauth}})
    wire = await running.wire()
    for issued in (1, 2):
        assert "/api/stock" in text_of(await wire.call("shop__stock"))
        assert provider.asked["client_credentials"] == issued
        provider.access_tokens.clear()


@pytest.mark.parametrize("why", ["expired", "refused"])
async def test_fifty_calls_at_once_cause_one_refresh(start, shop, provider, upstream, why):
    running = await start(shop())
    wire = await log_in(running)
    await running.clock.skip(3600) if why == "expired" else provider.access_tokens.clear()
    results = await asyncio.gather(*(wire.call("shop__order", {"item": item}) for item in range(50)))
    assert [text_of(each) for each in results] == ["ordered"] * 50
    assert sorted(upstream.server.orders) == list(range(50))
    assert provider.asked["refresh_token"] == 1


async def test_a_token_that_keeps_being_refused_is_renewed_once(start, shop, provider, upstream):
    wire = await log_in(await start(shop()))
    upstream.refuses = True
    for _ in range(3):
        result = await wire.call("shop__order")
        assert code_of(result) == "UPSTREAM_UNAVAILABLE" and "connectors.shop.oauth" in text_of(result)
    assert provider.asked["refresh_token"] == 1


@pytest.mark.parametrize("rotates", [True, False])
async def test_tokens_are_masked_and_hours_of_them_take_no_more_room(start, shop, provider, rotates):
    provider.rotates = rotates
    running = await start(shop(), mask=False)
    wire = await log_in(running)
    for _ in range(20):
        provider.access_tokens = dict(list(provider.access_tokens.items())[-1:])
        await running.clock.skip(3600)
        assert text_of(await wire.call("shop__blurt")) == "[REDACTED:secret] " * 3 + CLIENT_SECRET
    assert len(running.gateway.vault.values) == 16
    assert [each["name"] for each in await running.perform("secrets/list")] == ["oauth:shop"]
    stored = b"".join(path.read_bytes() for path in (running.folder / ".swarmgate").glob("records.db*"))
    assert not [each for each in (*provider.access_tokens, *provider.refresh_tokens) if each.encode() in stored]


async def test_a_rotated_token_survives_a_caller_who_leaves_and_a_restart(project, shop, provider, clock):
    files = project(shop())
    async with files.run(clock) as running:
        wire = await log_in(running)
        provider.answering.clear()
        await clock.skip(3600)
        call = wire.start("shop__echo")
        await eventually(lambda: provider.asked["refresh_token"])
        call.cancel()
        await eventually(lambda: not running.running_calls)
        asyncio.get_running_loop().call_later(0.3, provider.answering.set)
    await clock.skip(3600)
    async with files.run(clock) as running:
        assert await echo(running) == "hello"


async def test_a_refresh_by_another_process_is_taken_up(start, shop, provider, clock):
    running = await start(shop())
    wire = await log_in(running)
    await running.gateway.vault.rotate()
    await clock.skip(3600)
    async with open_gateway(load_config(running.folder / "swarmgate.yaml"), clock=clock, own=False) as checking:
        (report,) = (await check(checking)).connectors
    assert (report.error, report.warnings) == (None, [])
    assert provider.asked["refresh_token"] == 1
    assert text_of(await wire.call("shop__echo")) == "hello"
    assert provider.asked["refresh_token"] == 1


async def test_without_a_login_the_refusal_says_what_to_run(start, shop, provider, clock):
    running = await start(shop())
    assert "swarmgate login shop" in await echo(running)
    wire = await log_in(running)
    provider.down = True
    await clock.skip(3560)
    assert text_of(await wire.call("shop__echo")) == "hello"  # due, and not yet expired
    provider.down, provider.refresh_tokens = False, {}
    await clock.skip(60)
    result = await wire.call("shop__order")
    assert code_of(result) == "UPSTREAM_UNAVAILABLE" and "swarmgate login shop" in text_of(result)
    await log_in(running)
    await running.perform("secrets/delete", name="oauth:shop")
    assert "swarmgate login shop" in text_of(await wire.call("shop__echo"))


async def test_a_token_is_not_sent_to_a_new_url(project, shop, upstream):
    async with project(shop()).run() as running:
        await log_in(running)
    upstream.got.clear()
    async with project({"shop": shop()["shop"] | {"url": f"{upstream.url}/other"}}).run() as running:
        assert "swarmgate login shop" in await echo(running)
    assert upstream.got == []


async def test_a_wrong_answer_redeems_no_code(start, shop, provider, clock):
    running = await start(shop())
    good = await browse(running)
    for changes, reason in (
        ({"iss": f"{provider.url}/other"}, "does not name the issuer"),
        ({"iss": None}, "does not name the issuer"),
        ({"state": "other"}, "another login"),
        ({"error": "access_denied"}, "access_denied"),
    ):
        answer = {name: value for name, value in (good["answer"] | changes).items() if value}
        assert reason in await refusal(running, "login/finish", **good | {"answer": answer})
    assert "ticket" in await refusal(running, "login/finish", **good | {"ticket": "AAAA"})
    await clock.skip(601)
    assert "limits.login_wait" in await refusal(running, "login/finish", **good)
    assert provider.asked["authorization_code"] == 0
    provider.token_changes = {"access_token": "two\r\nlines"}
    assert "other than a bearer token" in await refusal(running, "login/finish", **await browse(running))


async def test_metadata_is_not_taken_on_trust(start, shop, provider, upstream):
    running = await start(shop() | {"guarded": shop(egress={})["shop"]})
    begin = {"connector": "shop", "redirect_uri": "http://127.0.0.1/callback"}
    said = await refusal(running, "login/begin", **begin | {"connector": "guarded"})
    assert f"add {URL(provider.url).authority} to connectors.guarded.oauth.egress.private" in said
    for resource, metadata, reason in (
        ({"resource": f"{provider.url}/mcp"}, {}, "another resource"),
        ({"resource": f"{upstream.url}/m"}, {}, "another resource"),
        ({"authorization_servers": "x"}, {}, "cannot be used"),
        ({}, {"issuer": upstream.url}, "another issuer"),
        ({}, {"code_challenge_methods_supported": ["plain"]}, "PKCE"),
        ({}, {"authorization_endpoint": "file:///page"}, "not an http:// or https:// URL"),
        ({}, {"authorization_endpoint": "http://login.example/"}, "not https://"),
        ({}, {"registration_endpoint": None}, "set connectors.shop.oauth.client_id"),
    ):
        upstream.changes, provider.changes = resource, metadata
        assert reason in await refusal(running, "login/begin", **begin)
    assert not provider.asked


async def test_a_login_that_cannot_begin_says_why(start, shop, machine, upstream):
    connectors = {"child": {"command": "no-such-program"}, "open": {"url": f"{upstream.url}/mcp"}}
    running = await start(shop(**machine) | connectors)
    for name, reason in (("child", "cannot log in"), ("open", "has no oauth setting"), ("shop", "needs no login")):
        assert reason in await refusal(running, "login/begin", connector=name, redirect_uri="http://127.0.0.1/back")


@pytest.mark.parametrize("has_oauth", [True, False])
async def test_the_login_command_needs_no_running_gateway_and_no_edit(project, shop, provider, upstream, has_oauth):
    if not has_oauth:  # the upstream's own origin is the only one on loopback that needs no `egress`
        upstream.is_provider, provider.url = True, upstream.url
    files, pipe = project(shop() if has_oauth else {"shop": {"url": f"{upstream.url}/mcp"}}), asyncio.subprocess.PIPE
    command = (sys.executable, "-m", "swarmgate", "login", "shop", "--no-browser")
    process = await asyncio.create_subprocess_exec(*command, cwd=files.folder, stdout=pipe, stderr=pipe)
    try:
        page = URL((await process.stdout.readline()).decode().strip())
        async with aiohttp.ClientSession() as browser:
            async with browser.get(page.query["redirect_uri"], params={"code": "x", "state": "x"}) as response:
                assert response.status == 404
            async with browser.get(page) as response:
                assert "close this page" in await response.text()
        assert "Logged in to shop." in (await process.communicate())[1].decode()
    finally:
        if process.returncode is None:
            process.kill()
    assert provider.last_login["scope"] == "shop.read shop.write offline_access"
    assert provider.last_login["resource"] == f"{upstream.url}/mcp"
    assert [each["subject"] for each in files.records(event="connector.login")] == ["shop"]
    async with files.run() as running:
        assert await echo(running) == "hello"


async def test_check_and_the_gateway_renew_only_once_between_them(start, shop, provider, clock):
    running = await start(shop())
    wire = await log_in(running)
    await clock.skip(3600)
    provider.answering.clear()
    async with open_gateway(load_config(running.folder / "swarmgate.yaml"), clock=clock, own=False) as checking:
        checked = asyncio.create_task(check(checking))
        await eventually(lambda: provider.asked["refresh_token"])
        call = wire.start("shop__echo")
        await eventually(lambda: running.gateway.catalogue.token_source("shop").renewal)
        provider.answering.set()
        assert (await checked).connectors[0].error is None
    assert text_of(await call) == "hello" and provider.asked["refresh_token"] == 1
