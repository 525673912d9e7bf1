"""A limit on the size of the gateway's files stands in for a full disk: the kernel fails its writes."""

import asyncio
from collections import Counter

import psutil
import pytest

from tests.a2a.clients import Plain
from tests.endurance.conftest import RAISED_BUDGET
from tests.support.gateway import code_of, text_of

pytestmark = pytest.mark.skipif(not psutil.LINUX, reason="only Linux can change a running process's limits")


async def test_a_disk_that_fills_under_load_refuses_calls_and_loses_none(project, up):
    answers = {}

    def room(size):
        psutil.Process(gateway.process.pid).rlimit(psutil.RLIMIT_FSIZE, (size, psutil.RLIM_INFINITY))

    async def readiness():
        async with gateway.http.get(f"{gateway.url}/readyz") as response:
            return (await response.json())["status"]

    async def until_refused(client, tool, name):
        for number in range(1000):
            answer = await client.call(tool, {"say": (said := f"{name}-{number}")})
            answers[said] = code = code_of(answer)
            if code == "INTERNAL_ERROR":  # Each file has the limit to itself, so that of the tasks may fill first.
                assert "tasks.db" in text_of(answer)
            elif code:
                return

    folder = project({"up": up.config}, budget=RAISED_BUDGET)
    async with folder.serve() as gateway:
        token = await gateway.token("agent")
        clients = [await gateway.wire("modern", token), await gateway.wire("legacy", token), Plain(gateway, token)]
        room((folder.folder / ".swarmgate/records.db-wal").stat().st_size + 500_000)
        loads = [(client, tool) for client in clients for tool in ("up__read", "up__write")] * 2
        await asyncio.gather(*(until_refused(*load, name) for name, load in enumerate(loads)))
        room(1)  # its log is full too

        for client in clients:
            refusal = await client.call("up__write", {"say": "never"})
            assert code_of(refusal) == "AUDIT_UNAVAILABLE" and "Nothing was changed" in text_of(refusal)
        assert await readiness() == "audit_unavailable"
        for operation, arguments in (("tokens/create", {"name": "late"}), ("halts/halt", {"connector": "up"})):
            with pytest.raises(AssertionError, match="disk"):
                await gateway.perform(operation, **arguments)
        assert code_of(await clients[0].call("up__read")) in ("HALTED", "AUDIT_UNAVAILABLE")

        room(psutil.RLIM_INFINITY)
        assert await readiness() == "ok"
        assert code_of(await clients[0].call("up__read")) == "HALTED"
        await gateway.perform("halts/resume", connector="up")
        assert [text_of(await client.call("up__write", {"say": "again"})) for client in clients] == ["again"] * 3
        assert [each["name"] for each in await gateway.perform("tokens/list")] == ["agent"]

    codes = Counter(answers.values())
    assert codes[None] and codes["AUDIT_UNAVAILABLE"] + codes["OUTCOME_UNKNOWN"] == len(loads)
    written = [call["arguments"]["say"] for call in up.calls if call["name"] == "write"]
    assert "never" not in written and {answers.get(said) for said in written} <= {None, "OUTCOME_UNKNOWN"}
    assert len(folder.records("up", "intent")) == len(written) == len(set(written)) + 2  # "again"
    recorded = Counter(each.get("code") for each in folder.records("up", "call"))
    del codes["AUDIT_UNAVAILABLE"]
    assert recorded == codes + Counter({None: 3, "HALTED": 1})
    assert "Verified" in folder.cli("audit", "verify").stdout
    assert "Traceback" not in gateway.log.read_text()
