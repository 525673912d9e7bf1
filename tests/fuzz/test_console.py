"""Damaged addresses and forms of the console. Each gets its page or a clear refusal, and its text stays text."""

import json
import re
from html.parser import HTMLParser
from urllib.parse import parse_qsl, quote, urlencode

import aiohttp
import pytest

from swarmgate.console.pages import PAGES
from tests.auth.conftest import clock, provider  # noqa: F401
from tests.auth.provider import AUDIENCE
from tests.console.conftest import SHOP
from tests.fuzz.chance import chances, damaged, damaged_bytes, damaged_value
from tests.support.clock import eventually
from tests.support.ports import free_port
from tests.teams.test_sign_in import CONSOLE, GRANTS, Browser

# ruff: noqa: F811
# Wherever a page let this out of its text or its quotes, it would make an element or an attribute named `planted`.
MARKUP = "\" planted=\"' planted='</textarea></title><planted>"
ODD = [
    *("", " ", "\0", "\u202e", "x" * 5000, "[" * 3000, "{{7*7}}", "%", "[", "null", "*", MARKUP, MARKUP, MARKUP),
    *("-1", "0", "1.0", "1_0", "1e308", "1e999", "nan", "inf", str(2**62 - 1), str(2**63), "9" * 400, "9" * 5000),
    *("0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59", "2027-02-30", "1e-320s", "9e99d"),
]
# These are a Python error's own words, or they blame the file for a mistake in a form.
UNCLEAR = re.compile(
    r"Traceback|Expecting|column \d|codec|object (has|is)|sys\.set_|cannot convert|\w+Error|out of range"
    r"|match pattern|swarmgate\.yaml:"
)
RULE = {"tools": ["shop__*"], "when": "args.sku == 'a'", "unless": "caller.name == 'b'", "then": "log", "message": "m"}


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.names, self.links, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.names |= {tag, *dict(attributes)}
        self.links += [value for name, value in attributes if name == "href"]

    def handle_data(self, data):
        self.text += data


def checked(answer, sent):
    """Return the status of an answer that is fit to be shown."""
    assert answer.status < 500, (sent, answer.page)
    if answer.content_type == "text/html":
        said = (page := Page(answer.page)).text
        assert "planted" not in page.names, sent
        assert not [each for each in page.links if re.match(r"//|(?!data:text/plain,|http://127.0.0.1:)\w+:", each)], (
            sent
        )
    else:
        said = json.loads(answer.page)["error"] if answer.status >= 400 else ""
    assert not UNCLEAR.search(said), (sent, UNCLEAR.search(said))
    assert answer.status < 400 or len(said.split()) > 2, sent
    return answer.status


def odd(chance, text):
    return chance.choice([chance.choice(ODD), damaged(chance, str(text), [MARKUP, "9" * 20])])


def damaged_query(chance, fields):
    """Some of the fields, with one or two odd values, and now and then with damage to the encoding too."""
    chosen = {name: value for name, value in fields.items() if name in ("id", "then") or chance.random() < 0.5}
    for name in chance.choices(list(fields), k=chance.choice([1, 1, 2])):
        chosen[name] = odd(chance, fields[name])
    query = urlencode(chosen)
    if chance.random() < 0.2:
        query = quote(damaged(chance, query, ["%ff", "%ed%a0%80", "&period=", "&&", f"&{MARKUP}=1"]), safe="%&=+")
    return query


def with_odd_text(chance, value):
    if isinstance(value, dict):
        return {name: with_odd_text(chance, each) for name, each in value.items()}
    if isinstance(value, list):
        return [with_odd_text(chance, each) for each in value]
    return odd(chance, value) if chance.random() < 0.25 else value


@pytest.fixture
async def browser_at(stack, provider, caplog):
    async def new(running):
        http = await stack.enter_async_context(aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True)))
        return Browser(running, provider, http)

    yield new
    assert not [record for record in caplog.get_records("call") if record.exc_info]


@pytest.fixture
async def admin(start, stores, browser_at):
    """A browser that is signed in to a gateway with a rule, a token, some calls and a request for approval."""
    shop = SHOP | {"tools": {"refund": {"approve": True}}}
    running = await start({"shop": shop}, rules=[{"name": "r", **RULE}], limits={"approval_wait": "1ms"}, **stores)
    wire = await running.wire(token=await running.token("agent"), label="a")
    for tool in ("price", "customer", "refund"):
        await wire.call(f"shop__{tool}", {"sku": MARKUP})
    await eventually(lambda: len(running.records(event="call")) == 3)
    browser = await browser_at(running)
    await browser.go("sign-in", {"credential": (await running.perform("console/link"))["path"].partition("#")[2]})
    assert (await browser.go("")).status == 200
    return browser


async def test_a_damaged_address_gives_its_page_or_says_what_is_wrong(admin):
    await admin.running.gateway.indexer.finish()
    id, now = (await admin.running.perform("reports/calls"))["calls"][0]["id"], int(admin.running.clock.now())
    period, chooser = {"period": "24h"}, {"connector": "shop", "search": "pri"}
    who = {"tool": "shop__price", "token": "agent", "agent": "a", "client_id": "c", "claimed_client": "d"}
    what = {"outcome": "ok,policy", "code": "FORBIDDEN", "masked": "email", "sized": "true", "min_ms": "1.5"}
    when = {"since": "2020-01-01T00:00:00", "until": now + 60, "start": now, "around": id, "before": id + 1}
    calls = period | chooser | who | what | when | {"limit": 5, "arguments_length": 9}
    edit = period | RULE | {"name": "r", "tools": "shop__*, a", "seen": json.dumps(RULE)}
    fields = dict.fromkeys(PAGES, period) | {"connectors": chooser, "cost": chooser, "trace": period | {"id": id}}
    fields |= {"calls": calls, "calls.csv": calls, "rules": edit}
    statuses = {path: set() for path in fields}
    for chance in chances(200):
        path = chance.choice([chance.choice(list(fields)), "calls", "calls", "calls.csv", "trace", "connectors"])
        path = "rules" if chance.random() < 0.1 else path  # Each replay starts a process.
        address = f"{path}?{damaged_query(chance, fields[path])}"
        statuses[path].add(checked(await admin.go(address), address))
    assert (
        statuses["calls"] == statuses["calls.csv"] == statuses["connectors"] == {200, 400} and 200 in statuses["rules"]
    )


def forms(request, name):
    def change(path, value):
        return "overrides/set", {"changes": [{"path": path.split("."), "value": value}]}

    token = {"name": name, "owner": "o", "allow": ["shop__*"], "reveal": ["email"], "expires": "1h", "role": "viewer"}
    return [
        ("tokens/create", token | {"read_only": True, "confirms": False}),
        ("tokens/revoke", {"name": "agent"}),
        ("halts/halt", {"token": "agent", "reason": "why"}),
        ("halts/resume", {"connector": "shop", "seen": 1.5}),
        ("approvals/approve", {"id": request, "seen": "denied"}),
        ("approvals/deny", {"id": request, "reason": "why"}),
        ("budgets/reset", {"token": "agent", "total": True, "seen": 1.5}),
        ("flow/reset", {"token": "agent"}),
        ("logins/end", {"connector": "shop", "token": "agent"}),
        ("mask/preview", {"text": "a@shop.example", "connector": "shop"}),
        ("tools/call", {"name": "shop__price", "arguments": {"sku": "a"}}),
        ("rules/save", {"name": name, "rule": RULE, "seen": None}),
        ("overrides/revert", {"path": ["mask", "keys"], "seen": 1.5}),
        change("mask.keys", ["badge"]),
        change("connectors.shop.mask.mode", "redact"),
        change("connectors.shop.mask.keep", ["sku"]),
        change("connectors.shop.tools.price.price", 0.5),
        change("connectors.shop.tools.rows.hidden", True),
        change("connectors.shop.max_items", 10),
        change("budget.total.window", "1m"),
        change("budget.per_token.requests", 1000),
        change("limits.result_size", "64KB"),
        change("prices.input", 3),
    ]


async def test_a_damaged_form_is_refused_or_leaves_every_page_whole(admin):
    (request,), statuses = await admin.running.perform("approvals/list"), []
    for number, chance in enumerate(chances(200)):
        operation, body = chance.choice(forms(request["id"], f"n{number}"))
        body = chance.choice([damaged_value, with_odd_text, with_odd_text])(chance, body)
        statuses.append(checked(await admin.go(f"api/{operation}", body), (operation, body)))
        for path in PAGES.keys() - {"trace"} if number % 100 == 99 else ():
            assert checked(await admin.go(path), path) == 200
    assert set(statuses) == {200, 400} and statuses.count(200) > 30


async def test_a_damaged_sign_in_or_login_is_refused_with_its_cause(start, provider, browser_at):
    oidc = {"issuer": provider.issuer, "audience": AUDIENCE, "grants": GRANTS, "console": CONSOLE}
    running = await start({}, listen=f"127.0.0.1:{free_port()}", auth={"oidc": oidc}, limits={"failed_sign_ins": 10**6})
    person, stranger, statuses = await (await browser_at(running)).sign_in(), await browser_at(running), set()
    answer = {"state": "s", "code": "c", "iss": provider.issuer, "error": "denied", "error_description": "No."}
    fields = dict.fromkeys(("logins/callback", "connected"), answer) | {"connect": {"link": f"shop.{'a' * 40}"}}
    fields |= {"account": {"connected": "shop", "period": "1h"}, "sign-in-with-provider": {"next": "calls?tool=a"}}
    for chance in chances(80):
        browser, path = chance.choice([person, stranger]), chance.choice([*fields, "signed-in"])
        if path == "signed-in":
            real = dict(parse_qsl((await (browser := person).answer()).partition("?")[2]))
            name = chance.choice(list(answer))
            address = f"{path}?{urlencode(real | {name: odd(chance, real.get(name, ''))})}"
        else:
            address = f"{path}?{damaged_query(chance, fields[path])}"
        statuses.add(checked(await browser.go(address), address))
        browser.http.cookie_jar.clear(lambda cookie: cookie.key.count("_") > 1)  # These are the unfinished sign-ins.

        await person.go("account")
        path = chance.choice(["sign-in", "account/connect", "account/disconnect"])
        body = damaged_value(chance, {"credential": "sg_a", "connector": "shop"})
        data = damaged_bytes(chance, json.dumps(with_odd_text(chance, body)).encode(), ["\\ud800"])
        headers = {"content-type": "application/json", "x-csrf-token": person.csrf}
        async with person.http.post(f"{running.url}/console/{path}", data=data, headers=headers) as posted:
            posted.page = await posted.text()
        statuses.add(checked(posted, (path, data)))
    assert statuses >= {200, 303, 400, 401, 403, 404, 410}
