"""A console session, and a link to one, have no more than their credential has now."""

import aiohttp
import pytest
from sqlalchemy import insert, select
from starlette.concurrency import iterate_in_threadpool

from swarmgate.auth.console_tickets import _digest
from swarmgate.console import routes
from swarmgate.storage.records.tables import console_passes
from tests.auth.conftest import Visitor
from tests.auth.provider import AUDIENCE
from tests.support.gateway import Project, write_config

ADMINS = {"when": {"scope": "tools"}, "role": "admin"}


def auth(provider, *grants, audience=AUDIENCE):
    return {"oidc": {"issuer": provider.issuer, "audience": audience, "grants": list(grants)}}


class Gateways:
    """One gateway, or two replicas. Changes are made on the first, and the browser visits the last."""

    def __init__(self, replicas, settings):
        self.replicas, self.settings = replicas, settings
        self.first, self.last = replicas[0], replicas[-1]

    async def reload(self, auth):
        for each in self.replicas:
            write_config(each.folder, {}, **self.settings, auth=auth)
        await self.first.perform("config/reload")

    async def visitor(self, credential):
        """A session, and the codes of two unused links: one that the credential made, and one that the session did."""
        visitor = await Visitor(self.first, credential).sign_in()
        codes = [await visitor.link(visitor.api), await visitor.link(visitor.press)]
        visitor.running = self.last
        assert (await visitor.visit("tokens"))[0] == 200
        return visitor, codes


@pytest.fixture(params=["alone", "fleet"])
def stores_settings(request):
    return request.getfixturevalue("fleet") if request.param == "fleet" else {}


@pytest.fixture
async def gateways(stores_settings, provider, clock, stack, tmp_path_factory):
    replicas = []
    for _ in range(2 if stores_settings else 1):
        write_config(folder := tmp_path_factory.mktemp("gateway"), {}, **stores_settings, auth=auth(provider, ADMINS))
        replicas.append(await stack.enter_async_context(Project(folder).run(clock)))
    return Gateways(replicas, stores_settings)


async def assert_ended(visitor, codes):
    for path in ("", "tokens", "calls.csv", "audit.jsonl"):
        assert (await visitor.visit(path))[0] == 401
    assert (await visitor.press("tokens/create", {"name": "for-good", "role": "admin"}))[0] == 401
    for code in codes:
        assert (await visitor.visit("sign-in", {"credential": code}))[0] == 401


async def test_they_follow_the_grants(gateways, provider):
    visitor, codes = await gateways.visitor(provider.jwt())
    assert "oidc:first.person<br>Role: admin" in (await visitor.visit(""))[1]
    await gateways.reload(auth(provider, ADMINS | {"role": "viewer"}))
    for each in (visitor, await Visitor(gateways.last, None).sign_in(codes.pop())):
        assert (await each.press("tokens/create", {"name": "for-good", "role": "admin"}))[0] == 403
        assert (await each.visit("tokens"))[0] == 200
    for narrowed in (
        auth(provider, {"when": {"scope": "tools"}}),
        auth(provider, ADMINS | {"when": {"groups": "others"}}),
        auth(provider, ADMINS, audience="https://other.example/mcp"),
        {},
    ):
        await gateways.reload(auth(provider, ADMINS))
        visitor, codes = await gateways.visitor(provider.jwt())
        await gateways.reload(narrowed)
        await assert_ended(visitor, codes)


async def test_they_end_when_the_token_is_revoked_or_halted_and_stay_ended(gateways, provider):
    for name in ("halted", "revoked"):
        jwt = provider.jwt(sub=name, preferred_username=name)
        for listed, credential in ((name, await gateways.first.token(name, role="admin")), (f"oidc:{name}", jwt)):
            visitor, codes = await gateways.visitor(credential)
            if name == "revoked":
                await gateways.first.perform("tokens/revoke", name=listed)
            else:
                await gateways.first.perform("halts/halt", token=listed)
                await assert_ended(visitor, [codes.pop()])
                await gateways.first.perform("halts/resume", token=listed)
                await gateways.visitor(credential)
            await assert_ended(visitor, codes)


async def test_they_end_when_the_credential_expires(start, provider, clock):
    gateways = Gateways([running := await start({}, auth=auth(provider, ADMINS))], {})
    opened = [
        await gateways.visitor(each) for each in (provider.jwt(), await running.token(role="admin", expires="2m"))
    ]
    await clock.skip(200)
    await gateways.visitor(provider.jwt())  # A newer JWT of the same person does not prolong the older one's session.
    for visitor, codes in opened:
        await assert_ended(visitor, codes)


async def test_a_jwt_gains_nothing_from_another_of_the_same_person(start, provider):
    running = await start({}, auth=auth(provider, ADMINS, {"when": {"scope": "look"}, "role": "viewer"}))
    viewer = await Visitor(running, provider.jwt(scope="look")).sign_in()
    assert (await viewer.press("secrets/list", {}))[0] == 403
    assert (await Visitor(running, provider.jwt()).api("secrets/list", {}))[0] == 200
    assert (await viewer.press("secrets/list", {}))[0] == 403


async def test_no_jwt_is_stored_readable_and_a_session_without_one_is_refused(start, provider, clock):
    running, jwt = await start({}, auth=auth(provider, ADMINS)), provider.jwt()
    visitor, records = await Visitor(running, jwt).sign_in(), running.gateway.installation.records
    (stored,) = await records.read(lambda connection: connection.scalars(select(console_passes.c.token)).all())
    assert not any(part in stored for part in jwt.split("."))
    as_released = {"digest": _digest("session", "old"), "token": stored.partition(":")[0], "expires": clock.now() + 60}
    await records.write(lambda connection: connection.execute(insert(console_passes), as_released))
    visitor.cookie = "old"
    await assert_ended(visitor, [])


@pytest.mark.parametrize("path", ["audit.jsonl", "calls.csv"])
async def test_a_download_fails_when_its_session_ends(start, clock, monkeypatch, caplog, path):
    running = await start({})
    visitor = await Visitor(running, await running.token("ops", role="viewer")).sign_in()

    def revoking_midway(*_):
        yield b"first\n"
        running.gateway.tokens.find("ops").revoked = clock.now()
        yield b"second\n"

    async def calls(*_):
        return iterate_in_threadpool(revoking_midway())

    assert (await visitor.visit(path))[0] == 200
    monkeypatch.setattr(routes, "audit_lines", revoking_midway)
    monkeypatch.setattr(routes, "all_calls_csv", calls)
    with pytest.raises(aiohttp.ClientPayloadError):
        await visitor.visit(path)
    assert not [each for each in caplog.records if each.exc_info]
