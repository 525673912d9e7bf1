"""What each release stored still opens, whole. The folders beside this file are never edited."""

import json
import re
import shutil
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pytest

from swarmgate.admin.move import move_records
from swarmgate.app import open_gateway
from swarmgate.auth.master_key import MasterKey
from swarmgate.config.load import load_config
from swarmgate.onboarding.adoption import Adoption
from tests.a2a.clients import Plain
from tests.released.make import clock_at
from tests.released.upstream import run_with_api
from tests.sinks.commands import command
from tests.support.gateway import Project, Running, code_of, text_of

HERE = Path(__file__).parent


@pytest.fixture(params=sorted(each.parent.name for each in HERE.glob("*/facts.json")))
def folder(request, tmp_path):
    return shutil.copytree(HERE / request.param, tmp_path / "copy")


@pytest.fixture
def facts(folder, monkeypatch):
    facts = json.loads((folder / "facts.json").read_text())
    monkeypatch.setenv("SWARMGATE_MASTER_KEY", facts["master_key"])
    return facts


def test_the_first_release_is_kept():
    assert (HERE / "0.1.0/facts.json").exists()


@pytest.mark.parametrize("file", ["export.jsonl", "sink.jsonl"])
async def test_an_export_verifies_with_the_public_key_alone(folder, facts, monkeypatch, file):
    monkeypatch.delenv("SWARMGATE_MASTER_KEY")
    (folder / "swarmgate.yaml").unlink()
    options = ("--key", facts["public_key"], "--checkpoint", folder / "checkpoint.jsonl")
    said = await command(folder, "audit", "verify", folder / file, *options)
    assert f"Verified {len(facts['records'])} records" in said


async def test_an_auditor_reads_a_read_only_data_folder_as_it_is(folder, facts):
    stored = (database := folder / "data/records.db").read_bytes()
    database.chmod(0o400)
    database.parent.chmod(0o500)
    try:
        listed = json.loads(await command(folder, "audit", "list", "--json", "--limit", "0"))
        assert all(old.items() <= new.items() for old, new in zip(facts["records"], listed, strict=True))
        assert (await command(folder, "audit", "key")).strip() == facts["public_key"]
        await command(folder, "audit", "export", "-o", export := folder / "again.jsonl")
        await command(folder, "audit", "checkpoint", "-o", checkpoint := folder / "now.jsonl")
        for arguments in ((), (export, "--key", facts["public_key"], "--checkpoint", checkpoint)):
            assert f"Verified {len(listed)} records" in await command(folder, "audit", "verify", *arguments)
        assert database.read_bytes() == stored
    finally:
        database.parent.chmod(0o700)


@pytest.mark.parametrize(
    "source", ["data folder", "backup", "backup restored to a fleet", "data folder moved to a fleet"]
)
async def test_a_gateway_goes_on_where_the_release_stopped(folder, facts, source, request):
    if "fleet" in source:
        with (folder / "swarmgate.yaml").open("a") as config:
            config.writelines(f"{key}: {url}\n" for key, url in request.getfixturevalue("new_fleet").items())
    if "backup" in source:
        shutil.rmtree(folder / "data")
        await command(folder, "restore", folder / "backup.db")
        assert "restored from a backup" in await command(folder, "halt", "--list")
        await command(folder, "resume", "--all")
    elif "fleet" in source:
        # The command would go by today's clock, by which the sample's counts and tasks have expired.
        reader = partial(open_gateway, clock=clock_at(facts["time"] + 60), own=False)
        await move_records(load_config(folder / "swarmgate.yaml"), MasterKey.load(), reader)

    async with run_with_api(Project(folder), clock_at(facts["time"] + 120)) as running:
        assert (await running.perform("reports/traffic"))["totals"]["calls"] == facts.get("calls", 14)
        await holds_its_state(running, facts["tokens"])
        for name, fact in facts.get("stored", {}).items():
            await globals()[f"finds_{name}"](Sample(running, facts, source), fact)
        await command(folder, "lock", "--check")

    listed = json.loads(await command(folder, "audit", "list", "--json", "--limit", "0"))
    for old, new in zip(facts["records"], listed[-len(facts["records"]) :], strict=True):
        assert old.items() <= new.items()
    bodies = [each.get("arguments") for each in listed]
    assert {"id": "é"} in bodies and {"id": "to be erased"} not in bodies
    assert f"Verified {len(listed)} records" in await command(
        folder, "audit", "verify", "--checkpoint", folder / "checkpoint.jsonl"
    )
    said = await command(folder, "audit", "verify", folder / "sink.jsonl", "--key", facts["public_key"])
    has_gone_on = int(re.search(r"Verified (\d+)", said)[1]) > len(facts["records"])
    assert has_gone_on == ("backup" not in source)  # A restore stops the sink.


async def holds_its_state(running, tokens):
    async def call(token, tool, **arguments):
        return await (await running.wire(token=tokens[token])).call(tool, arguments)

    assert (await running.perform("lock/status")).items() >= {"enforced": True, "changes": []}.items()
    approvals = await running.perform("approvals/list")
    assert {each["arguments"]["id"]: each["state"] for each in approvals if each["tool"] == "shop__pay"} == {
        "approved": "approved",
        "pending": "pending",
    }
    assert [each["reason"] for each in await running.perform("halts/list") if each["name"] != "dismissed"] == [
        "Under review"
    ]
    assert (await running.perform("tokens/recognise", secret=tokens["revoked"]))["active"] is False
    admin = {"authorization": f"Bearer {tokens['admin']}"}
    async with running.http.post(f"{running.url}/api/tokens/list", json={}, headers=admin) as response:
        assert len(await response.json()) == len(tokens)

    shown = json.loads(text_of(await call("agent", "shop__look")))
    assert shown == {"name": "Zoë", "email": "[REDACTED:email]", "badge": "[REDACTED:custom]"}
    assert text_of(await call("agent", "shop__key"))[::-1] == "made-up-key"
    assert text_of(await call("agent", "shop__pay", id="approved")) == "Paid approved"
    assert code_of(await call("agent", "shop__bill", id="1")) == "IMMUTABLE_STATE"
    assert code_of(await call("halted", "shop__look")) == "HALTED"
    assert code_of(await call("looping", "shop__look")) == "BUDGET_EXCEEDED"
    assert code_of(await call("reader", "shop__look")) == "FORBIDDEN"
    assert text_of(await call("reader", "notes__version")) == "v2"
    await running.perform("bundles/restore", name="notes", version="1")
    assert code_of(await call("reader", "notes__version")) == "CONTRACT_CHANGED"
    await running.perform("bundles/restore", name="notes", version="2")


@dataclass
class Sample:
    """What each `finds_NAME` is given, together with the fact of that name."""

    running: Running
    facts: dict
    source: str

    async def call(self, token, tool, **arguments):
        return await (await self.running.wire(token=self.facts["tokens"][token])).call(tool, arguments)

    async def token(self, name):
        return next(each for each in await self.running.perform("tokens/list") if each["name"] == name)

    async def status_of(self, token, operation, /, **arguments):
        headers = {"authorization": f"Bearer {self.facts['tokens'][token]}"}
        url = f"{self.running.url}/api/{operation}"
        async with self.running.http.post(url, json=arguments, headers=headers) as response:
            return response.status


async def finds_roles(sample, roles):
    for token, role in roles.items():
        assert (await sample.token(token))["scopes"]["role"] == role
        assert await sample.status_of(token, "halts/list") == 200
        assert await sample.status_of(token, "halts/halt", token="revoked") == (200 if role == "approver" else 403)
        assert await sample.status_of(token, "secrets/list") == 403


async def finds_token_rules(sample, rules):
    assert rules.items() <= (await sample.token("ruled"))["scopes"].items()
    assert code_of(await sample.call("ruled", "desk__send")) == "FORBIDDEN"


async def finds_flow_tags(sample, sources):
    (tags,) = (each["tags"] for each in await sample.running.perform("flow/list") if each["token_name"] == "tagged")
    if "backup" in sample.source:
        sources = dict.fromkeys(sources, "a restore from a backup")
    assert {tag: each["source"] for tag, each in tags.items()} == sources
    assert code_of(await sample.call("tagged", "desk__send")) == "FORBIDDEN"


async def finds_rule_override(sample, name):
    assert code_of(await sample.call("asker", "desk__file", id="small")) is None
    held = await sample.call("asker", "desk__file", id="larger")
    assert code_of(held) == "APPROVAL_REQUIRED" and name in text_of(held)


async def finds_approval_reasons(sample, approval):
    assert any(approval.items() <= each.items() for each in await sample.running.perform("approvals/list"))
    denied = await sample.call("asker", "desk__file", id="large")
    assert code_of(denied) == "FORBIDDEN" and approval["reason"] in text_of(denied)


async def finds_personal_login(sample, login):
    api = sample.running.api
    api.reply(status=401)
    api.reply({"access_token": "renewed-access", "token_type": "Bearer"})
    assert code_of(await sample.call("ada", "crm__whoami")) is None
    refused, renewal, _ = api.seen
    assert refused.headers["authorization"] == f"Bearer {login['access_token']}"
    assert f"refresh_token={login['refresh_token']}" in renewal.body.decode()
    assert code_of(await sample.call("asker", "crm__whoami")) == "LOGIN_REQUIRED"


async def finds_client(sample, client):
    (connection,) = Adoption.load(sample.running.gateway.config).connections
    assert (connection.client, connection.token) == (client["client"], (await sample.token(client["client"]))["id"])
    assert connection.snapshots[connection.path].before == client["before"]


async def finds_rotation(sample, former):
    folder = sample.running.folder
    said = await command(folder, "audit", "verify", folder / "export.jsonl", "--key", former["public_key"])
    assert f"Verified {len(sample.facts['records'])} records" in said and sample.facts["public_key"] in said


async def finds_hold(sample, hold):
    if sample.source == "data folder":  # Live state is in no backup, and is not moved to a fleet.
        (doubt,) = await sample.running.perform("doubts/list")
        assert hold.items() <= doubt.items()


async def finds_counted_refusals(sample, count):
    listed = json.loads(
        await command(sample.running.folder, "audit", "list", "--json", "--limit", "0", "--token", "refused")
    )
    counts = [each.get("count", 1) for each in listed if each["event"] in ("call", "call.refusals")]
    assert sum(counts) == count > len(counts)


async def finds_archive(sample, count):
    folder, records = sample.running.folder / "archived", sample.facts["records"]
    left = json.loads(await command(folder, "audit", "list", "--json", "--limit", "0"))
    assert count and [each["time"] for each in left[count - len(records) :]] == [
        each["time"] for each in records[:-count]
    ]
    assert f"Verified {len(left)} records" in await command(folder, "audit", "verify")
    await command(folder, "audit", "export", "-o", folder / "rest.jsonl")
    files = (folder / "archive.jsonl", folder / "rest.jsonl")
    said = await command(folder, "audit", "verify", *files, "--key", sample.facts["public_key"])
    assert f"Verified {count + len(left)} records" in said


async def finds_workflow_place(sample, allowed):
    assert code_of(await sample.call("clerk", allowed)) == (None if "data folder" in sample.source else "FORBIDDEN")


async def finds_bundle_state(sample, text):
    if "data folder" in sample.source:
        assert text_of(await sample.call("clerk", "desk__serve")) == text


async def finds_a2a_task(sample, task):
    listed = await Plain(sample.running, sample.facts["tokens"]["poller"]).result("ListTasks", includeArtifacts=True)
    assert listed["tasks"] == ([task] if "data folder" in sample.source else [])


async def finds_budget_left(sample, calls):
    if "fleet" not in sample.source or "data folder" in sample.source:  # A restored fleet counts from nothing.
        codes = [code_of(await sample.call("spender", "desk__inbox")) for _ in range(calls + 1)]
        assert codes == [None] * calls + ["BUDGET_EXCEEDED"]


async def finds_unsaved_stops(sample, token_id):
    if "data folder" in sample.source:
        assert (await sample.token("dismissed")).items() >= {"id": token_id, "status": "revoked"}.items()
        assert "Never stored" in [each["reason"] for each in await sample.running.perform("halts/list")]
