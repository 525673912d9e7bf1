"""Who gets into the console, over plain HTTP."""

import asyncio
import re

import aiohttp
import pytest

from swarmgate.console.pages import PAGES


@pytest.fixture
async def running(start):
    return await start({}, auth={"anonymous": True})


@pytest.fixture
async def visit(stack, running):
    http = await stack.enter_async_context(aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True)))

    async def request(path, body=None, **options):
        method = "GET" if body is None and "data" not in options else "POST"
        async with http.request(method, f"{running.url}/console/{path}", json=body, **options) as response:
            response.body = await response.text()
            return response

    return request


async def link(running):
    return {"credential": (await running.perform("console/link"))["path"].partition("#")[2]}


async def test_nothing_is_shown_or_done_without_an_admin(running, visit):
    assert (await visit("sign-in", {"credential": await running.token()})).status == 401
    for path in (*PAGES, "calls.csv", "audit.jsonl"):
        assert (await visit(path)).status == 401
    assert (await visit("api/tokens/list", {})).status == 401
    async with running.http.post(f"{running.url}/api/reports/overview", json={}) as response:
        assert response.status == 403


async def test_a_link_works_once_and_not_for_long(running, visit):
    code, late = await link(running), await link(running)
    answers = await asyncio.gather(*(visit("sign-in", code) for _ in range(5)))
    assert sorted(each.status for each in answers) == [200, 401, 401, 401, 401]
    cookie = next(each for each in answers if each.status == 200).headers["set-cookie"]
    assert "HttpOnly" in cookie and "SameSite=strict" in cookie
    await running.clock.skip(601)
    assert [(await visit("sign-in", late)).status, (await visit("")).status] == [401, 200]
    await running.clock.skip(12 * 3600)
    assert (await visit("")).status == 401


async def test_behind_https_the_cookie_is_never_sent_in_the_clear(start):
    running = await start({}, public_url="https://gate.example")
    async with running.http.post(f"{running.url}/console/sign-in", json=await link(running)) as response:
        assert "Secure" in response.headers["set-cookie"]


@pytest.mark.parametrize(("operation", "argument"), [("tokens/revoke", "name"), ("halts/halt", "token")])
async def test_a_session_ends_with_its_token(running, visit, operation, argument):
    await visit("sign-in", {"credential": f" {await running.token('ops', is_admin=True)}\n"})
    assert (await visit("audit.jsonl")).status == 200
    await running.perform(operation, **{argument: "ops"})
    assert (await visit("audit.jsonl")).status == 401


async def test_an_act_needs_the_value_that_only_our_pages_hold(running, visit):
    await visit("sign-in", await link(running))
    page = await visit("")
    policy = page.headers["content-security-policy"]
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
    ours, halt = {"x-csrf-token": re.search(r'data-csrf="(\w+)"', page.body)[1]}, {"everything": True}
    for headers in ({}, {"x-csrf-token": "0" * 64}, ours | {"origin": "http://127.0.0.1:1"}):
        assert (await visit("api/halts/halt", halt, headers=headers)).status == 403
    assert (await visit("sign-in", data=await link(running))).status == 415
    assert await running.perform("halts/list") == []
    assert (await visit("api/halts/halt", halt, headers=ours)).status == 200


async def test_a_bad_address_is_explained(running, visit):
    await visit("sign-in", await link(running))
    for path, status, said in (
        ("nowhere", 404, "no such page"),
        ("?period=1y", 400, "period: Input should be"),
        ("trace?id=999", 400, "The record 999 is not a call"),
        (f"calls?before={10**30}", 400, "before: "),
        ("calls?tool=%00", 400, "tool: cannot hold a NUL"),
        ("rules?name=a&then=log&seen=" + "[" * 3000, 200, "seen: must be the rule"),
        ("connectors?connector=gone", 400, "no connector named"),
        (f"calls?start={2**61}", 200, "No call matches"),
    ):
        answer = await visit(path)
        assert (answer.status, said in answer.body) == (status, True), path
    assert (await visit("sign-in", {"credential": "x" * 5000})).status == 413


async def test_the_command_prints_a_link_to_the_running_gateway(running, visit):
    printed = (await asyncio.to_thread(running.cli, "console")).stdout.strip()
    address, _, code = printed.partition("#")
    assert address == f"{running.url}/console/sign-in"
    assert (await visit("sign-in", {"credential": code})).status == 200


def test_the_command_says_when_no_gateway_runs(project):
    assert "swarmgate serve" in project({}).cli("console", check=False).stderr
