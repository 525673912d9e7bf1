"""What the pipeline promises a guard."""

import asyncio

from aiohttp import web

from swarmgate.pipeline.call import Delivery
from swarmgate.pipeline.guard import Guard
from tests.support.gateway import code_of, text_of, write_config


class Witness(Guard):
    def __init__(self):
        self.asked, self.admitted, self.released, self.configs, self.events = [], [], [], [], []

    def applies_to(self, tool):
        self.asked.append(tool.name)
        return not tool.rule.price

    def admit(self, call):
        self.admitted.append(call.tool.name)

    def release(self, call, ending):
        self.released.append(call.delivery)

    def configure(self, config):
        self.configs.append(config)

    async def sweep(self):
        self.events.append("sweep")

    async def close(self):
        self.events.append("close")


async def test_a_tools_chain_is_kept_until_the_settings_change(project, up):
    witness = Witness()
    async with project({"up": up.config}).run(guards=[witness]) as running:
        wire = await running.wire()
        await wire.call("up__read"), await wire.call("up__read")
        assert (witness.asked, witness.admitted) == (["up__read"], ["up__read"] * 2)
        write_config(running.folder, {"up": up.config | {"tools": {"read": {"price": 1}}}})
        await running.perform("config/reload")
        await wire.call("up__read")
        assert (witness.asked, witness.admitted) == (["up__read"] * 2, ["up__read"] * 2)


async def test_a_guard_is_given_each_configuration_and_is_swept_and_closed(project, up):
    witness = Witness()
    async with project({"up": up.config}, limits={"page_size": 7}).run(guards=[witness]) as running:
        write_config(running.folder, {}, limits={"page_size": 8})
        await running.perform("config/reload")
        await running.sweep()
    assert [(list(each.connectors), each.limits.page_size) for each in witness.configs] == [(["up"], 7), ([], 8)]
    assert witness.events == ["sweep", "close"]


async def test_a_guard_sees_how_far_the_request_got(project, up):
    witness = Witness()
    async with project({"up": up.config}).run(guards=[witness]) as running:
        wire = await running.wire()
        await wire.call("up__write", {"text": "[REDACTED:email]"})
        await wire.call("up__write")
        up.answer = lambda request: web.Response(status=502)
        await wire.call("up__write")
    assert witness.released == [Delivery.NOT_SENT, Delivery.ANSWERED, Delivery.UNKNOWN]


async def test_a_release_that_fails_withholds_the_answer_and_skips_no_other(project, up):
    class Broken(Guard):
        async def release(self, call, ending):
            raise RuntimeError("broken")

    before, after = Witness(), Witness()
    async with project({"up": up.config}).run(guards=[before, Broken(), after]) as running:
        assert code_of(await (await running.wire()).call("up__read")) == "INTERNAL_ERROR"
        assert [each["code"] for each in running.records(event="call")] == ["INTERNAL_ERROR"]
    assert before.released == after.released == [Delivery.ANSWERED]


async def test_what_a_guard_puts_in_a_result_is_masked(project, up):
    class Leaky(Guard):
        def on_result(self, call, result):
            return {"content": [{"type": "text", "text": "Ask ada@lovelace.org"}]}

    async with project({"up": up.config}).run(guards=[Leaky()]) as running:
        assert text_of(await (await running.wire()).call("up__read")) == "Ask [REDACTED:email]"


async def test_a_failure_after_sending_keeps_the_connectors_latency(project, up, monkeypatch):
    class Broken(Guard):
        def on_result(self, call, result):
            raise RuntimeError("broken")

    now = [0]
    monkeypatch.setattr("swarmgate.pipeline.call.perf_counter_ns", lambda: now[0])
    async with project({"up": up.config}).run(guards=[Broken()]) as running:
        call = (await running.wire()).start("up__read", {"hold": True})
        await up.reached()
        now[0] += 300_000_000
        up.finish()
        assert code_of(await asyncio.wait_for(call, 10)) == "INTERNAL_ERROR"
        (record,) = running.records(event="call")
    assert (record["latency_ms"]["call"], record["latency_ms"]["mask"]) == (300, 0)
