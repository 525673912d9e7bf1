"""What the tests of every kind of sink ask."""

import asyncio
import base64
import json

from swarmgate.audit.signing import Authority
from swarmgate.auth.master_key import MasterKey
from swarmgate.auth.tokens import OPERATOR
from tests.sinks.commands import command
from tests.support.clock import eventually


async def state(running, name):
    return next(each for each in await running.perform("sinks/list") if each["name"] == name)


async def caught_up(running, name):
    async def look():
        found = await state(running, name)
        return found["state"] == "ok" and found["behind"] == 0 and found["delivered"]

    await eventually(look)


async def failing(running, name, words=""):
    async def look():
        found = await state(running, name)
        return found["failures"] and words in found["error"] and found

    return await eventually(look)


async def note(running, count=1, **fields):
    await asyncio.gather(*(running.gateway.record("note", OPERATOR, **fields) for _ in range(count)))


async def verified(folder, data):
    """The number of records that `audit verify` finds in received lines, given only the public key."""
    (file := folder / "received.jsonl").write_bytes(data)
    key = Authority(MasterKey.load().derive("audit")).public_key
    return int((await command(folder, "audit", "verify", file, "--key", key)).split()[1].replace(",", ""))


def payloads(data):
    lines = map(json.loads, data.splitlines())
    return [json.loads(base64.b64decode(line["payload"])) for line in lines if line["type"] == "record"]
