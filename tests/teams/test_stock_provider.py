"""oidc-provider with its own pairwise behaviour, which gives a person another `sub` in each client's access tokens."""

from contextlib import AsyncExitStack, asynccontextmanager

import msgspec

from swarmgate.auth.oauth.grants import OAuthTokens
from swarmgate.auth.oauth.source import entry_name
from tests.console.conftest import in_browser
from tests.support.clock import SkippingClock
from tests.support.gateway import Project, write_config
from tests.support.ports import free_port
from tests.teams.conftest import CLIENT_SECRET, Team, console_client, start_provider

pytestmark = in_browser(__name__)


@asynccontextmanager
async def signed_in_person(browser, tracker, folder, **settings):
    base_url = f"http://127.0.0.1:{(port := free_port())}"
    async with AsyncExitStack() as stack:
        issuer = start_provider(stack, clients=[console_client(base_url)], pairwise=True, stock=True)
        oidc = {"issuer": issuer, "audience": f"{base_url}/mcp", "scopes": "tools", "grants": [{"allow": "*"}]}
        oidc["console"] = {"client_id": "swarmgate-console", "client_secret": CLIENT_SECRET}
        connector = {"url": tracker[0], "oauth": {"per": "person", "issuer": tracker[1]}}
        write_config(folder, {"tracker": connector}, auth={"oidc": oidc | settings}, listen=f"127.0.0.1:{port}")
        running = await stack.enter_async_context(Project(folder).run(SkippingClock()))
        person = await Team(base_url, [running], browser).signed_in()
        stack.push_async_callback(person.page.close)
        yield running, person


async def test_the_refusal_of_a_persons_own_link_names_the_way_out(browser, tracker, tmp_path):
    async with signed_in_person(browser, tracker, tmp_path) as (_, person):
        await person.page.goto(await person.link())
        await person.sees("set auth.oidc.subject_claim")


async def test_with_a_subject_claim_a_person_logs_in_and_the_provider_revokes_the_login(browser, tracker, tmp_path):
    async with signed_in_person(browser, tracker, tmp_path, subject_claim="uid") as (running, person):
        await person.page.goto(await person.link())
        await person.log_in_upstream()
        await person.sees("You are connected to tracker")
        assert await person.whoami() == f"{person.name}-upstream"

        (login,) = running.gateway.logins.all()
        held = msgspec.json.decode(running.gateway.vault.find(entry_name("tracker", login.token_id)), type=OAuthTokens)
        form = {"grant_type": "refresh_token", "refresh_token": held.refresh_token, "client_id": held.client.id}
        assert held.refresh_token
        await running.perform("tokens/revoke", name=f"oidc:{person.name}")
        async with running.http.post(f"{tracker[1]}/token", data=form) as answer:
            assert (await answer.json()).get("error") == "invalid_grant"
