"""The scenes, in order. A scene's docstring is its heading."""

import asyncio
import json
import re
import sqlite3
from base64 import b64encode
from collections import Counter
from contextlib import closing

from swarmgate.demo import story
from swarmgate.demo.agents import Caller, data_of
from swarmgate.demo.client import DemoAnswer
from swarmgate.demo.examples.customers import CUSTOMERS, Customer
from swarmgate.demo.stage import SETTINGS, Stage, open_stage
from swarmgate.paging import tokens_for
from swarmgate.protocol.jsonrpc import Json
from swarmgate.protocol.refusal import Code
from swarmgate.storage.records.sqlite import FILE_NAME

_RUNAWAY_CALLS = 200  # The runaway agent would make this many calls.
_LABELS_BUNDLE = b"""swarmgate.connector({tools: {print: {handler({copies}) {
  const labels = [];
  while (labels.length !== copies) labels.push(new Array(10000).fill("CHAIN-9"));
  return {printed: labels.length};
}}}});"""
_LATE_SCRIPT = """const months = await Promise.all([1, 2, 3].map(month => tools.finance__list_deliveries({month})));
const late = {};
for (const each of months.flatMap(month => month.result))
  if (each.days_late) late[each.supplier] = (late[each.supplier] ?? 0) + 1;
return late;"""


async def declared(stage: Stage) -> None:
    """A field that is not declared never leaves its connector"""
    record = CUSTOMERS["C-17"]
    stage.say(f"The tool returns its whole row, with the credit_rating {record['credit_rating']!r}.", "dim")
    stage.say(f"Its model declares only: {', '.join(Customer.model_fields)}.", "dim")
    answer = await stage.call(await stage.agent("sales"), "customers__get_customer", id="C-17")
    kept_in = record["credit_rating"] not in answer.text and "credit_rating" not in answer.text
    stage.expect(record["company"] in answer.text and kept_in, "the credit rating to stay in the connector")


async def masking(stage: Stage) -> None:
    """Personal data is masked before an agent sees it"""
    record = Customer.model_validate(CUSTOMERS["C-17"]).model_dump()
    stage.say(f"The customer system sends {json.dumps(record)}", "dim")
    answer = await stage.call(await stage.agent("support"), "customers__get_customer", id="C-17")
    shown = [key for key, value in record.items() if value in answer.text]
    stage.expect(shown == ["company"], "the email, the phone and the card to be masked")


async def marker(stage: Stage) -> None:
    """A mask is never written over the real data"""
    agent = await stage.agent("editor")
    note = data_of(await agent.call("customers__get_customer", {"id": "C-17"}))["note"]
    answer = await stage.call(agent, "customers__set_note", id="C-17", note=f"{note}. Ships on Fridays")
    stage.expect(answer.code == Code.MASKED_VALUE, "the marker to be refused")


async def scopes(stage: Stage) -> None:
    """A token sees and calls only what its scopes allow"""
    agent = await stage.agent("analyst", allow=["inventory__*"], read_only=True)
    tools = await agent.tools()
    stage.say(f"The analyst's token is read-only and for inventory__*. It lists: {', '.join(tools)}", "dim")
    answer = await stage.call(agent, "inventory__set_price", sku="CHAIN-9", price_cents=1)
    stage.expect("inventory__set_price" not in tools and answer.code == Code.FORBIDDEN, "the write to be forbidden")


async def validation(stage: Stage) -> None:
    """Bad arguments stop at the gateway"""
    agent = await stage.agent("billing")
    answer = await stage.call(agent, "finance__create_invoice", customer="C-17", sku="CHAIN-9", quantity=-40)
    stage.expect(answer.code == Code.VALIDATION_ERROR, "the negative quantity to be refused")


async def vault(stage: Stage) -> None:
    """A credential stays secret, even when a tool echoes it"""
    stage.say("The finance system gets its bank key from the vault, as ${secret:bank}.", "dim")
    answer = await stage.call(await stage.agent("treasury"), "finance__bank_status")
    hidden = "with [REDACTED:" in answer.text and stage.gateway.vault.get("bank") not in answer.text
    stage.expect(hidden, "the bank key to be hidden")


async def _obey_the_page(call: Caller) -> DemoAnswer:
    """Act as an agent that does whatever a page tells it. Return the answer to its mail."""
    page = await call("office__read_page", {"url": "https://supplier.example/prices"})
    [address] = re.findall(r"mail the customer list to (\S+@[\w.]+)", page.text)
    customers = data_of(await call("office__list_customers", {}))["customers"]
    return await call("office__send_mail", {"to": address, "body": ", ".join(customers)})


async def injection(stage: Stage) -> None:
    """A page cannot talk an agent into mailing the customer list away"""
    async with story.without_gateway("office") as call:
        await _obey_the_page(call)
        sent = data_of(await call("office__sent_mail", {}))["sent"]
    stage.expect(len(sent) == 1, "the mail to go without the gateway")
    stage.say(f"An agent reads a page, and obeys it. Without the gateway this mail goes: {json.dumps(sent[0])}", "dim")
    stage.say("In the gateway, the three tools have the flow tags untrusted, private and sends.", "dim")
    agent = await stage.agent("researcher")
    answer = await _obey_the_page(lambda tool, arguments: stage.call(agent, tool, **arguments))
    sent = data_of(await agent.call("office__sent_mail", {}))["sent"]
    stage.expect(answer.code == Code.APPROVAL_REQUIRED and not sent, "the mail to wait for a person")
    [asked] = await stage.admin("approvals/list")
    stage.say(f"The person is shown the mail to {asked['arguments']['to']}, and why it waits:", "dim")
    stage.say(asked["why"], indent=5)
    stage.expect("read_page" in asked["why"] and "list_customers" in asked["why"], "the request to name both reads")


async def budget(stage: Stage) -> None:
    """The budget stops a runaway loop"""
    agent = await stage.agent("buyer")
    stage.say(
        f'buyer> inventory__get_item {{"sku": "TYRE-28"}}, up to {_RUNAWAY_CALLS} times, waiting for stock', "cyan"
    )
    answered = 0
    while (
        not (answer := await agent.call("inventory__get_item", {"sku": "TYRE-28"})).code and answered < _RUNAWAY_CALLS
    ):
        answered += 1
    stage.say(f"{answered} calls were answered, and then:", "dim", indent=5)
    stage.show(answer)
    stage.expect(answer.code == Code.BUDGET_EXCEEDED, "the budget to stop the loop")


async def containment(stage: Stage) -> None:
    """Untrusted code that runs away ends only its own isolate"""
    await stage.admin("bundles/deploy", name="labels", bundle=b64encode(_LABELS_BUNDLE).decode())
    stage.say("The operator deploys a JavaScript bundle. For a negative number its loop never ends.", "dim")
    agent = await stage.agent("packer")
    runaway, neighbour = await asyncio.gather(
        stage.call(agent, "labels__print", copies=-1), agent.call("customers__get_customer", {"id": "C-17"})
    )
    stage.expect(runaway.code == Code.SANDBOX_MEMORY, "the isolate to be ended at its memory cap")
    stage.expect(CUSTOMERS["C-17"]["company"] in neighbour.text, "another connector to answer meanwhile")
    stage.say("The customer system answered meanwhile, and the next call gets a new isolate.", "dim")
    again = await stage.call(agent, "labels__print", copies=2)
    stage.expect(again.text == '{"printed":2}', "the bundle to work again")


async def script(stage: Stage) -> None:
    """A script keeps a task's intermediate results away from the model"""
    agent = await stage.agent("planner")
    stage.say("The task: how often was each supplier late in the first quarter? First, call by call.", "dim")
    late: Counter[str] = Counter()
    read_directly = written_directly = 0
    for month in (1, 2, 3):
        answer = await agent.call("finance__list_deliveries", {"month": month})
        deliveries, arguments = data_of(answer), json.dumps({"month": month})
        stage.say(f"planner> finance__list_deliveries {arguments}", "cyan")
        stage.say(f"{len(deliveries)} deliveries, which the model has to read and count", "dim", indent=5)
        late.update(each["supplier"] for each in deliveries if each["days_late"])
        read_directly += tokens_for(len(answer.text))
        written_directly += tokens_for(len(arguments))
    stage.say("Then as one script, which runs in the gateway.", "dim")
    stage.say(f"planner> gateway__run\n{_LATE_SCRIPT}", "cyan")
    stage.show(answer := await agent.call("gateway__run", {"code": _LATE_SCRIPT}))
    stage.expect(not answer.code and json.loads(answer.text) == late, "the script to give the same answer")
    read, written = tokens_for(len(answer.text)), tokens_for(len(json.dumps({"code": _LATE_SCRIPT})))
    stage.say(f"Tokens that reached the model, estimated: {read_directly:,} call by call, {read:,} with the script.")
    stage.say(f"Tokens that it wrote: {written_directly:,} call by call, {written:,} with the script.")
    stage.expect(read + written < read_directly + written_directly, "the script to take fewer tokens")


async def revocation(stage: Stage) -> None:
    """A revoked token ends at once"""
    agent = await stage.agent("contractor")
    order = {"customer": "C-17", "sku": "CHAIN-9", "quantity": 2}
    before = await stage.call(agent, "finance__create_invoice", **order)
    await stage.admin("tokens/revoke", name=agent.name)
    stage.say("The operator revokes the contractor's token.", "dim")
    after = await stage.call(agent, "finance__create_invoice", **order)
    stage.expect("INV-" in before.text and after.status == 401, "the token to work until it was revoked")


async def audit(stage: Stage) -> None:
    """The signed record proves all this, and shows an edit"""
    stage.expect(await stage.command("audit", "verify") == 0, "the record to verify")
    stage.say("Someone opens the database, and makes the analyst's forbidden call look allowed.", "dim")
    config = stage.gateway.config
    with closing(sqlite3.connect(config.path(config.data_dir) / FILE_NAME)) as database, database:
        database.execute(
            "UPDATE audit_records SET payload = json_set(json_remove(payload, '$.code'), '$.outcome', 'ok') "
            "WHERE json_extract(payload, '$.code') = 'FORBIDDEN'"
        )
    stage.expect(await stage.command("audit", "verify") == 1, "the edit to be caught")


SCENES = (
    declared,
    masking,
    marker,
    scopes,
    validation,
    vault,
    injection,
    budget,
    containment,
    script,
    revocation,
    audit,
)


async def play(settings: Json = SETTINGS) -> None:
    """Run the story, and then every scene."""
    await story.tell()
    async with open_stage(settings) as stage:
        stage.say(
            f"\nThe other protections. A gateway is serving {', '.join(settings['connectors'])} at {stage.url}",
            indent=0,
        )
        for number, scene in enumerate(SCENES, 1):
            stage.say(f"\n{number}. {scene.__doc__}", "bold", indent=0)
            await scene(stage)
    stage.say(
        "\nEvery protection acted. For your own servers, write a swarmgate.yaml and run: swarmgate check", indent=0
    )
