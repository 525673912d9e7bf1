"""Signing in to the console through a provider that can be made to misbehave, over plain HTTP."""

import re
from contextlib import suppress

import aiohttp
import pytest
from sqlalchemy import func, select
from yarl import URL

from swarmgate.admin import OPERATIONS
from swarmgate.admin.findings import FINDINGS
from swarmgate.auth.login_links import login_link, read_link
from swarmgate.auth.oidc.code_flow import access_asked_for
from swarmgate.config.load import load_config
from swarmgate.config.signin import Oidc
from swarmgate.console.pages import PAGES
from swarmgate.errors import SwarmgateError
from swarmgate.storage.records.tables import console_passes
from tests.auth.conftest import clock, provider, start  # noqa: F401
from tests.auth.provider import AUDIENCE, CLIENT_SECRET
from tests.support.gateway import write_config
from tests.support.ports import free_port

# ruff: noqa: F811
CONSOLE = {"client_id": "gateway", "client_secret": CLIENT_SECRET}
GRANTS = [{"when": {"groups": "admins"}, "role": "admin"}, {"when": {"scope": "tools"}}]


class Browser:
    def __init__(self, running, provider, http):
        self.running, self.provider, self.http, self.csrf = running, provider, http, ""

    async def go(self, address, body=None):
        """One request, whose redirect is not followed."""
        url = URL(address if "://" in address else f"{self.running.url}/console/{address}", encoded=True)
        sent = {"json": body, "headers": {"accept": "text/html", "x-csrf-token": self.csrf}, "allow_redirects": False}
        async with self.http.request("GET" if body is None else "POST", url, **sent) as answer:
            answer.page, answer.to = await answer.text(), answer.headers.get("location")
        with suppress(TypeError):
            self.csrf = re.search(r'data-csrf="(\w+)"', answer.page)[1]
        return answer

    async def answer(self, begin="sign-in-with-provider", id_token=(), **access_token):
        """Begin a sign-in, have the provider issue tokens with these claims, and return where it sends back to."""
        back = (await self.go((await self.go(begin)).to)).to
        claims = {"aud": "gateway", "sub": "pairwise", "nonce": self.provider.last_login["nonce"]} | dict(id_token)
        self.provider.token_changes = {"id_token": self.provider.jwt(**claims)}
        self.provider.token_changes["access_token"] = access_token.get("text") or self.provider.jwt(**access_token)
        return back

    async def sign_in(self, **claims):
        assert (await self.go(await self.answer(**claims))).status == 200
        assert (await self.go("account")).status == 200
        return self


@pytest.fixture
async def new_browser(start, provider, stack):
    oidc = {"issuer": provider.issuer, "audience": AUDIENCE, "grants": GRANTS, "console": CONSOLE}
    running = await start({}, listen=f"127.0.0.1:{free_port()}", auth={"oidc": oidc}, limits={"failed_sign_ins": 15})

    async def new():
        http = await stack.enter_async_context(aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True)))
        return Browser(running, provider, http)

    return new


async def test_a_person_without_a_role_reaches_only_their_own_page(new_browser):
    person = await (await new_browser()).sign_in()
    assert (await person.go("")).to == "account"
    for path in (*PAGES.keys() - {""}, "calls.csv", "audit.jsonl"):
        assert (await person.go(path)).status == 403, path
    for name in OPERATIONS:
        assert (await person.go(f"api/{name}", {})).status == 403, name
    assert (await person.go("account/connect", {"connector": "absent"})).status == 404
    assert (await person.go("account/disconnect", {"connector": "absent"})).status == 200
    person.csrf = "0" * 64
    for path in ("account/connect", "account/disconnect", "sign-out"):
        assert (await person.go(path, {"connector": "absent"})).status == 403

    # Only the access token gives a role.
    assert (await (await (await new_browser()).sign_in(id_token={"groups": "admins"})).go("tokens")).status == 403
    assert (await (await (await new_browser()).sign_in(groups="admins")).go("tokens")).status == 200


async def test_an_answer_that_is_wrong_in_any_way_signs_nobody_in(new_browser, provider, clock, caplog):
    browser, other = await new_browser(), await new_browser()

    async def refused(address, cause, status=403, by=browser):
        answer = await by.go(address)
        assert (answer.status, cause in answer.page, (await by.go("account")).status) == (status, True, 401), cause

    await refused(await browser.answer(), "another browser", by=other)
    await refused((await browser.answer()).replace("state=", "state=x"), "another browser")
    await refused((await browser.answer()).replace("iss=", "iss=x"), "does not name the provider")
    await refused(await browser.answer() + "&error=%3Cb%3Edenied", "&lt;b&gt;denied")
    await refused(await browser.answer(id_token={"nonce": "another"}), "belongs to another sign-in")
    await refused(await browser.answer(id_token={"nonce": None}), "belongs to another sign-in")
    await refused(await browser.answer(id_token={"azp": "another"}), "belongs to another sign-in")
    await refused(await browser.answer(id_token={"aud": AUDIENCE}), "auth.oidc.console.client_id")
    await refused(await browser.answer(id_token={"signer": "rsa-2"}), "not signed by the provider")
    await refused(await browser.answer(aud="https://other.example"), "access token is for another audience")
    await refused((await browser.answer()).replace("code=", "code=x"), "does not honour the code")
    await refused(await browser.answer(text="opaque"), "access token is not a valid JWT")
    await refused(await browser.answer(scope="openid"), "match none of auth.oidc.grants")
    late = await browser.answer()
    await clock.skip(601)
    await refused(late, "took too long")

    provider.clients["gateway"] = "another secret"
    await refused(await browser.answer(), "its log says why", 503)
    assert "invalid_client" in caplog.text and CLIENT_SECRET not in caplog.text
    assert [(await other.go("signed-in?state=guess")).status for _ in range(16)][-3:] == [403, 429, 429]
    provider.clients["gateway"] = CLIENT_SECRET
    await browser.sign_in()


async def test_a_sign_in_stores_nothing_until_it_ends_and_leads_only_to_the_console(new_browser, provider):
    browser = await new_browser()
    records, count = browser.running.gateway.installation.records, select(func.count()).select_from(console_passes)
    wanted = {"calls%3Ftool%3Da": "./calls?tool=a", "//evil.example": "./", "..%2Fmcp": "./", "https:evil": "./"}
    for _ in wanted:
        await browser.answer()
    assert await records.read(lambda connection: connection.scalar(count)) == 0
    for page, reached in wanted.items():
        answer = await browser.go(back := await browser.answer(f"sign-in-with-provider?next={page}"))
        assert f'content="0; url={reached}"' in answer.page
        assert (await browser.go(back)).status == 403


async def test_a_session_is_renewed_at_the_provider_unless_it_was_ended(new_browser, clock):
    person = await (await new_browser()).sign_in()
    await clock.skip(200)
    again = (await person.go("account")).to
    assert again == f"{person.running.url}/console/sign-in-with-provider?next=account"
    assert (await person.go("account/disconnect", {"connector": "any"})).status == 401
    assert (await person.go("sign-out", {})).status == 200
    assert (await person.go("account")).status == 401

    await person.sign_in()
    await person.running.perform("halts/halt", token="oidc:first.person")
    assert (await person.go("account")).to == again
    assert "you are halted" in (await person.go(await person.answer())).page


@pytest.mark.parametrize(
    ("issuer", "settings", "expected"),
    [
        ("https://t.auth0.com/", {}, {"audience": AUDIENCE, "resource": AUDIENCE, "scope": "openid profile"}),
        (
            "https://id.example",
            {"audience": "gate", "scopes": "tools"},
            {"audience": "gate", "scope": "openid profile tools"},
        ),
        (
            "https://id.example",
            {"console": CONSOLE | {"send_resource": False, "scopes": "groups"}},
            {"audience": AUDIENCE, "scope": "openid groups"},
        ),
        (ENTRA := "https://login.microsoftonline.com/t/v2.0", {}, {"scope": f"openid profile {AUDIENCE}/.default"}),
        (ENTRA, {"audience": ["gateway", AUDIENCE]}, {"scope": "openid profile gateway/.default"}),
        (ENTRA, {"grants": [{"when": {"scp": "tools"}}]}, {"scope": f"openid profile {AUDIENCE}/tools"}),
    ],
)
def test_each_provider_is_asked_for_the_audience_in_its_own_way(issuer, settings, expected):
    usual = {"issuer": issuer, "audience": AUDIENCE, "grants": [{}], "console": CONSOLE}
    oidc = Oidc.model_validate(usual | settings)
    assert access_asked_for(oidc, oidc.console) == expected


def test_a_link_has_one_spelling_one_person_and_one_connector(tmp_path):
    oidc = {"issuer": "https://id.example", "audience": AUDIENCE, "grants": GRANTS}
    with pytest.raises(SwarmgateError, match="set public_url"):
        load_config(write_config(tmp_path, {}, auth={"oidc": oidc | {"console": CONSOLE}}))
    config = load_config(
        write_config(tmp_path, {}, listen="127.0.0.1:8787", auth={"oidc": oidc | {"console": CONSOLE}})
    )
    assert login_link(config, str.encode, 0, "crm", "t_1") is None
    address, _, code = login_link(config, str.encode, 100, "crm", "u_1").partition("?link=")
    assert address == "http://127.0.0.1:8787/console/connect"
    for copied in (code, f"{code}).", f"{code}</recovery>"):
        assert vars(read_link(str.encode, copied, "u_1")) == {"code": code, "connector": "crm", "expires": 700}
    assert read_link(str.encode, code, "u_2") is read_link(lambda purpose: b"another key", code, "u_1") is None
    changed = [code[:at] + ("b" if code[at] == "a" else "a") + code[at + 1 :] for at in range(len(code))]
    for each in (*changed, "crm." + code[4:].upper(), code[:-8], "", "é." + code[4:], "\ud800"):
        assert read_link(str.encode, each, "u_1") is None, each


async def test_without_a_console_client_check_and_a_link_name_the_missing_setting(start, provider):
    crm, oidc = {"url": provider.url, "oauth": {"per": "person"}}, {"issuer": provider.issuer, "audience": AUDIENCE}
    running = await start({"crm": crm}, auth={"oidc": oidc | {"grants": GRANTS}})
    warnings = [each for finding in FINDINGS for each in finding(running.gateway, running.backends["crm"])]
    assert "set auth.oidc.console" in " ".join(warnings)
    browser = Browser(running, provider, running.http)
    for path in ("connect?link=any", "sign-in-with-provider"):
        assert "auth.oidc.console" in (await browser.go(path)).page
    assert "work account" not in (await browser.go("")).page
