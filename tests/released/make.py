"""`python -m tests.released.make` keeps what this version stores, for every later version to open.

It writes a folder beside this file, or the one given as its argument. What not every release has stored is listed under
`stored` in the folder's facts.json, and test_released.py has a function `finds_NAME` for each name there.
"""

import asyncio
import base64
import json
import os
import shutil
import sys
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from yarl import URL

from swarmgate import __version__
from swarmgate.admin.rotation import rotate
from swarmgate.auth.master_key import MasterKey
from swarmgate.config.load import load_config
from swarmgate.guards.halts.store import Halt
from swarmgate.guards.halts.unsaved import Stops, UnsavedStops
from tests.a2a.clients import Plain
from tests.released.upstream import run_with_api
from tests.support.clock import SkippingClock
from tests.support.gateway import Project, code_of
from tests.support.recording_api import HANG_UP

FORMER_KEY = base64.b64encode(b"public: a key that was replaced.").decode()
MASTER_KEY = base64.b64encode(b"public: it guards only a fixture").decode()
TIME = 1_767_225_600  # the start of 2026
KEPT = """
swarmgate.yaml swarmgate.lock shop.js desk.js crm.json backup.db export.jsonl checkpoint.jsonl sink.jsonl
data/records.db data/clients data/holds data/key-id data/workflows.db data/stops.json
data/tasks.db data/bundle-states.db
archived/swarmgate.yaml archived/data/records.db archived/archive.jsonl
"""
CONFIG = """\
listen: 127.0.0.1:0
data_dir: data
connectors:
  shop:
    bundle: shop.js
    secrets: {KEY: "${secret:bank}"}
    tools:
      pay: {approve: true}
      bill: {writes: ["invoice.{id}"], blind: true}
  desk:
    bundle: desk.js
    tools:
      inbox: {flow: [private, untrusted]}
      send: {flow: sends}
  crm:
    openapi: crm.json
    base_url: http://127.0.0.1:9/api
    oauth:
      per: person
      client_id: sample
      authorization_url: http://127.0.0.1:9/authorize
      token_url: http://127.0.0.1:9/token
    tools:
      book: {writes: [ledger], blind: true}
flow: {then: deny}
state:
  "invoice.*": {mark: immutable}
budget: {per_token: {requests: 8}}
audit:
  bodies: all
  sinks: {archive: {file: sink.jsonl}}
limits: {approval_wait: 10ms, write_doubt: 1h, refusal_record_rate: 16KB}
"""
SHOP = """\
const inputSchema = { type: "object", properties: { id: { type: "string" } } };
swarmgate.connector({
  tools: {
    look: { verb: "query", handler: () => ({ name: "Zoë", email: "zoe@example.com", badge: "B-7" }) },
    key: { verb: "query", handler: (_, { secrets }) => [...secrets.KEY].reverse().join("") },
    pay: { inputSchema, handler: ({ id }) => `Paid ${id}` },
    bill: { inputSchema, handler: ({ id }) => `Billed ${id}` },
  },
});
"""
DESK = """\
const inputSchema = { type: "object", properties: { id: { type: "string" } } };
swarmgate.connector({
  workflow: { initial: "closed", states: { closed: { on: { OPEN: "open" } }, open: {} } },
  tools: {
    open: { event: "OPEN", handler: (_, { state }) => (state.sign = "Opened") },
    serve: { states: ["open"], handler: (_, { state }) => state.sign },
    inbox: { verb: "query", handler: () => "A letter" },
    send: { handler: () => "Sent" },
    file: { inputSchema, handler: () => "Filed" },
  },
});
"""
CRM = {"openapi": "3.1.0", "paths": {"/me": {"get": {"operationId": "whoami"}, "post": {"operationId": "book"}}}}


def clock_at(time):
    clock = SkippingClock()
    clock.skipped = time - clock.now()
    return clock


async def use(running):
    """Leaves one of everything that is stored, and returns the tokens."""
    await running.perform("secrets/set", name="bank", value="made-up-key")
    for version in (1, 2):
        script = f'swarmgate.connector({{tools: {{version: {{verb: "query", handler: () => "v{version}"}}}}}});'
        await running.perform("bundles/deploy", name="notes", bundle=base64.b64encode(script.encode()).decode())
    await running.perform("overrides/set", changes=[{"path": ["mask", "keys"], "value": ["badge"]}])
    scopes = {"reader": {"allow": ["notes__*"], "read_only": True, "expires": "30d"}, "admin": {"is_admin": True}}
    names = ("agent", "reader", "admin", "revoked", "halted", "looping", "erased")
    tokens = {name: await running.token(name, **scopes.get(name, {})) for name in names}

    agent = await running.wire("legacy", tokens["agent"], "night-shift")
    assert code_of(await agent.call("shop__look", {"id": "é"})) is None
    assert code_of(await agent.call("shop__bill", {"id": "1"})) is None
    assert code_of(await agent.call("shop__pay", {"id": "approved"})) == "APPROVAL_REQUIRED"
    await running.perform("approvals/approve", id=(await running.perform("approvals/list"))[0]["id"])
    assert code_of(await agent.call("shop__pay", {"id": "pending"})) == "APPROVAL_REQUIRED"
    looping = await running.wire(token=tokens["looping"])
    assert [code_of(await looping.call("notes__version")) for _ in range(9)][-2:] == [None, "BUDGET_EXCEEDED"]
    await (await running.wire(token=tokens["erased"])).call("shop__look", {"id": "to be erased"})

    await running.perform("audit/erase", token="erased")
    await running.perform("tokens/revoke", name="revoked")
    await running.perform("halts/halt", token="halted", reason="Under review")
    return tokens


async def use_people_and_rules(running, tokens):
    """Leaves what says who may do what, and returns the facts about it."""
    stored = {"roles": {"viewer": "viewer", "approver": "approver"}}
    stored["token_rules"] = {"deny": ["desk__send"], "ask": ["desk__file"], "confirms": True}
    scopes = {name: {"role": role} for name, role in stored["roles"].items()} | {"ruled": stored["token_rules"]}
    for name in (*scopes, "tagged", "asker", "ada"):
        tokens[name] = await running.token(name, **scopes.get(name, {}))

    assert code_of(await (await running.wire(token=tokens["tagged"])).call("desk__inbox")) is None
    stored["flow_tags"] = {"private": "desk__inbox", "untrusted": "desk__inbox"}

    rule = {"tools": ["desk__file"], "when": 'args.id.startsWith("large")', "then": "approve"}
    await running.perform("rules/save", name="large files", rule=rule)
    stored["rule_override"] = "large files"
    asker = await running.wire(token=tokens["asker"])
    assert code_of(await asker.call("desk__file", {"id": "large"})) == "APPROVAL_REQUIRED"
    (asked,) = (each for each in await running.perform("approvals/list") if each["tool"] == "desk__file")
    await running.perform("approvals/deny", id=asked["id"], reason="Too large")
    assert "large files" in asked["why"]
    stored["approval_reasons"] = {"id": asked["id"], "why": asked["why"], "reason": "Too large"}

    stored["personal_login"] = login = {"access_token": "made-up-access", "refresh_token": "made-up-refresh"}
    begun = await running.perform("login/begin", connector="crm", redirect_uri="http://127.0.0.1/callback", token="ada")
    running.api.reply(login | {"token_type": "Bearer", "expires_in": 3600})
    answer = {"code": "made-up-code", "state": URL(begun["url"]).query["state"]}
    await running.perform("login/finish", connector="crm", ticket=begun["ticket"], answer=answer)
    return stored


async def connect_a_client(running, tokens):
    (file := running.folder / "home/.cursor/mcp.json").parent.mkdir(parents=True)
    file.write_text(before := '{"mcpServers": {}}\n')
    await asyncio.to_thread(running.cli, "connect", "cursor", env={"HOME": str(running.folder / "home")})
    tokens["cursor"] = json.loads(file.read_text())["mcpServers"]["swarmgate"]["env"]["SWARMGATE_TOKEN"]
    return {"client": "cursor", "before": before}


async def use_after_the_rotation(running, tokens):
    """Leaves what comes of calls that went wrong, and returns the facts about it."""
    running.api.replies.append(HANG_UP)
    assert code_of(await (await running.wire(token=tokens["ada"])).call("crm__book")) == "OUTCOME_UNKNOWN"
    (doubt,) = await running.perform("doubts/list")
    tokens["refused"] = await running.token("refused")
    await running.perform("halts/halt", token="refused")
    refused = await running.wire(token=tokens["refused"])
    for _ in range(refusals := 40):
        assert code_of(await refused.call("desk__file")) in ("HALTED", "BUDGET_EXCEEDED")
    await running.perform("halts/resume", token="refused")
    return {"hold": {"call_id": doubt["call_id"], "keys": doubt["keys"]}, "counted_refusals": refusals}


async def leave_work_under_way(running, tokens):
    """Leaves what a single gateway takes up again as it starts, and returns the facts about it."""
    for name in ("clerk", "poller", "spender", "dismissed"):
        tokens[name] = await running.token(name)
    task = await Plain(running, tokens["poller"]).task("desk__open")
    assert code_of(await (await running.wire(token=tokens["clerk"])).call("desk__open")) is None
    spender = await running.wire(token=tokens["spender"])
    assert [code_of(await spender.call("desk__inbox")) for _ in range(7)] == [None] * 7
    dismissed = await running.perform("tokens/recognise", secret=tokens["dismissed"])
    return {
        "workflow_place": "desk__serve",
        "budget_left": 1,
        "unsaved_stops": dismissed["id"],
        "a2a_task": task,
        "bundle_state": "Opened",
    }


def archive_a_copy(folder, before):
    """Returns how many records went to the archive. The sample itself keeps them all."""
    (folder / "archived/data").mkdir(parents=True)
    (folder / "archived/swarmgate.yaml").write_text("data_dir: data\nconnectors: {}\n")
    shutil.copyfile(folder / "data/records.db", folder / "archived/data/records.db")
    moment = datetime.fromtimestamp(before, UTC).isoformat()
    Project(folder / "archived").cli("audit", "archive", "--before", moment, "-o", "archive.jsonl", "--rewrite")
    lines = (folder / "archived/archive.jsonl").read_text().splitlines()
    return sum(json.loads(line)["type"] == "record" for line in lines)


async def make(folder, target):
    for name, text in {"swarmgate.yaml": CONFIG, "shop.js": SHOP, "desk.js": DESK, "crm.json": json.dumps(CRM)}.items():
        (folder / name).write_text(text)
    project, clock = Project(folder), clock_at(TIME)
    os.environ.update(SWARMGATE_MASTER_KEY=FORMER_KEY, XDG_CONFIG_HOME=str(folder / "home/.config"))
    async with run_with_api(project, clock) as running:
        tokens = await use(running)
        stored = await use_people_and_rules(running, tokens)
        stored["client"] = await connect_a_client(running, tokens)
        await asyncio.to_thread(running.cli, "lock")
        await running.perform("reports/traffic")

    stored["rotation"] = {"master_key": FORMER_KEY, "public_key": project.cli("audit", "key").stdout.strip()}
    former, rotated = MasterKey.load(), clock.now()
    os.environ["SWARMGATE_MASTER_KEY"] = MASTER_KEY
    await rotate(load_config(folder / "swarmgate.yaml"), former, MasterKey.load, clock)
    async with run_with_api(project, clock) as running:
        stored |= await use_after_the_rotation(running, tokens)
        stored |= await leave_work_under_way(running, tokens)
    # A gateway leaves this file only when its database fails, so it is written here by the gateway's own class.
    halt = Halt(f"token:{stored['unsaved_stops']}", "Never stored", "cli", clock.now())
    assert await UnsavedStops(folder / "data").keep(Stops([halt], {stored["unsaved_stops"]: clock.now()}))

    project.cli("backup", "backup.db")
    project.cli("audit", "export", "-o", "export.jsonl")
    project.cli("audit", "checkpoint", "-o", "checkpoint.jsonl")
    stored["archive"] = archive_a_copy(folder, rotated)
    records = json.loads(project.cli("audit", "list", "--json", "--limit", "0").stdout)
    facts = {
        "master_key": MASTER_KEY,
        "public_key": project.cli("audit", "key").stdout.strip(),
        "time": int(clock.now()),
        "tokens": tokens,
        "calls": sum(each.get("count", 1) for each in records if each["event"] in ("call", "call.refusals")),
        "stored": stored,
        "records": records,
    }
    for name in KEPT.split():
        assert str(folder).encode() not in (folder / name).read_bytes(), name
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(folder / name, target / name)
    (target / "facts.json").write_text(json.dumps(facts, indent=1) + "\n")


if __name__ == "__main__":
    if (kept := Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent / __version__).exists():
        raise SystemExit(f"{kept} exists, and what a release stored is never rewritten.")
    with tempfile.TemporaryDirectory() as temporary:
        asyncio.run(make(Path(temporary).resolve(), kept))
