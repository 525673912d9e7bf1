import asyncio
import resource
from collections import Counter

import psutil

from tests.a2a.clients import Plain
from tests.endurance.conftest import RAISED_BUDGET
from tests.support.clock import eventually
from tests.support.gateway import code_of, text_of

LIMIT = 30  # This is the part of `calls_in_flight` that one token may take.


def few_files():
    """As many as a shell on macOS gives."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))


async def test_ten_times_the_limit_through_every_door_with_few_file_descriptors(project, up):
    folder = project({"up": up.config}, limits={"calls_in_flight": LIMIT * 5 // 4}, budget=RAISED_BUDGET)
    async with folder.serve(preexec_fn=few_files) as gateway:
        token = await gateway.token()
        clients = [await gateway.wire("modern", token), await gateway.wire("legacy", token), Plain(gateway, token, "a")]
        calls = [
            asyncio.ensure_future(clients[n % 3].call("up__write", {"hold": True, "say": f"call {n}"}))
            for n in range(10 * LIMIT)
        ]
        await eventually(lambda: sum(call.done() for call in calls) >= 9 * LIMIT, 30)
        await up.reached(LIMIT)
        assert await gateway.perform("halts/list") == []  # an operator still gets through
        up.finish(LIMIT)
        results = await asyncio.gather(*calls)
        for number, result in enumerate(results):
            assert ("calls_in_flight" if code_of(result) else f"call {number}") in text_of(result)
        assert Counter(map(code_of, results)) == {None: LIMIT, "SERVER_BUSY": 9 * LIMIT}
        assert (await gateway.perform("reports/traffic"))["totals"]["calls"] == len(results)
        calls = folder.records(event="call") + folder.records(event="call.refusals")
        recorded = Counter(each.get("code") for each in calls for _ in range(each.get("count", 1)))
        assert recorded == Counter(map(code_of, results))
        assert len(up.calls) == LIMIT
        assert [text_of(await client.call("up__read", {})) for client in clients] == ["done"] * 3
        assert psutil.Process(gateway.process.pid).num_fds() > 256
