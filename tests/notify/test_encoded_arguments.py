"""A file in a call's arguments keeps its secrets from the people who are shown the call."""

import json
from base64 import b64decode, b64encode

from swarmgate.audit.error_text import without_masked_arguments
from swarmgate.guards.approvals.confirmation import question
from tests.notify.conftest import CHAT, LIMITS, told

FILE = "For ann.lee@gmail.com, the key is ghp_" + "a1B2c3D4e5F6" * 3
ENCODED = b64encode(FILE.encode()).decode()


async def test_a_secret_in_base64_reaches_no_approver_and_no_service(start, shop, receiver):
    running = await start(shop, notify=[CHAT], limits=LIMITS)
    await (await running.wire()).call("shop__pay", {"item": ENCODED})
    [asked], [message] = await running.perform("approvals/list"), await told(receiver)
    shown = asked["arguments"]["item"]
    assert b64decode(shown).startswith(b"For ann.lee@gmail.com, the key is [REDACTED:")

    [line] = [each for each in message["message"].splitlines() if each.startswith("Arguments: ")]
    sent = json.loads(line.removeprefix("Arguments: ").replace("\N{DIVISION SLASH}", "/"))["item"]
    assert b64decode(sent).startswith(b"For [REDACTED:email], the key is [REDACTED:")

    masker = running.gateway.maskers.get("shop")
    confirmation = question("shop__pay", {"item": ENCODED}, [], masker)
    assert shown in confirmation and "looks like a secret" in confirmation
    assert without_masked_arguments(f"Cannot store {ENCODED}.", {"item": ENCODED}, masker) == f"Cannot store {sent}."
