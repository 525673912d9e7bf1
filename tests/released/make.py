"""`python -m tests.released.make` keeps what this version stores, for every later version to open."""

import asyncio
import base64
import json
import os
import shutil
import tempfile
from pathlib import Path

from swarmgate import __version__
from tests.support.clock import SkippingClock
from tests.support.gateway import Project, code_of

MASTER_KEY = base64.b64encode(b"public: it guards only a fixture").decode()
TIME = 1_767_225_600  # the start of 2026
KEPT = "swarmgate.yaml swarmgate.lock shop.js data/records.db backup.db export.jsonl checkpoint.jsonl sink.jsonl"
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
state:
  "invoice.*": {mark: immutable}
budget: {per_token: {requests: 8}}
audit:
  bodies: all
  sinks: {archive: {file: sink.jsonl}}
limits: {approval_wait: 10ms}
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


def clock_at(time):
    clock = SkippingClock()
    clock.skipped = time - clock.now()
    return clock


async def use(running):
    """Leaves one of everything that is stored, and returns the tokens."""
    await running.act("secrets/set", name="bank", value="made-up-key")
    for version in (1, 2):
        script = f'swarmgate.connector({{tools: {{version: {{verb: "query", handler: () => "v{version}"}}}}}});'
        await running.act("bundles/deploy", name="notes", bundle=base64.b64encode(script.encode()).decode())
    await running.act("overrides/set", changes=[{"path": ["mask", "keys"], "value": ["badge"]}])
    scopes = {"reader": {"allow": ["notes__*"], "read_only": True, "expires": "30d"}, "admin": {"is_admin": True}}
    names = ("agent", "reader", "admin", "revoked", "halted", "looping", "erased")
    tokens = {name: await running.token(name, **scopes.get(name, {})) for name in names}

    agent = await running.wire("legacy", tokens["agent"], "night-shift")
    assert code_of(await agent.call("shop__look", {"id": "é"})) is None
    assert code_of(await agent.call("shop__bill", {"id": "1"})) is None
    assert code_of(await agent.call("shop__pay", {"id": "approved"})) == "APPROVAL_REQUIRED"
    await running.act("approvals/approve", id=(await running.act("approvals/list"))[0]["id"])
    assert code_of(await agent.call("shop__pay", {"id": "pending"})) == "APPROVAL_REQUIRED"
    looping = await running.wire(token=tokens["looping"])
    assert [code_of(await looping.call("notes__version")) for _ in range(9)][-2:] == [None, "BUDGET_EXCEEDED"]
    await (await running.wire(token=tokens["erased"])).call("shop__look", {"id": "to be erased"})

    await running.act("audit/erase", token="erased")
    await running.act("tokens/revoke", name="revoked")
    await running.act("halts/halt", token="halted", reason="Under review")
    await asyncio.to_thread(running.cli, "lock")
    await running.act("reports/traffic")
    return tokens


async def make(folder, target):
    (folder / "swarmgate.yaml").write_text(CONFIG)
    (folder / "shop.js").write_text(SHOP)
    project = Project(folder)
    async with project.run(clock_at(TIME)) as running:
        tokens = await use(running)
    project.cli("backup", "backup.db")
    project.cli("audit", "export", "-o", "export.jsonl")
    project.cli("audit", "checkpoint", "-o", "checkpoint.jsonl")
    facts = {
        "master_key": MASTER_KEY,
        "public_key": project.cli("audit", "key").stdout.strip(),
        "time": TIME,
        "tokens": tokens,
        "records": json.loads(project.cli("audit", "list", "--json", "--limit", "0").stdout),
    }
    (target / "data").mkdir(parents=True)
    for name in KEPT.split():
        assert str(folder).encode() not in (folder / name).read_bytes(), name
        shutil.copyfile(folder / name, target / name)
    (target / "facts.json").write_text(json.dumps(facts, indent=1) + "\n")


if __name__ == "__main__":
    os.environ["SWARMGATE_MASTER_KEY"] = MASTER_KEY
    if (kept := Path(__file__).parent / __version__).exists():
        raise SystemExit(f"{kept} exists, and what a release stored is never rewritten.")
    with tempfile.TemporaryDirectory() as temporary:
        asyncio.run(make(Path(temporary).resolve(), kept))
