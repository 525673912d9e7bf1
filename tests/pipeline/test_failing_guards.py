"""However a guard fails, the call is refused, nothing leaks, and the record is written."""

import asyncio

import pytest

from swarmgate.pipeline.guard import Guard
from swarmgate.protocol.refusal import Code, Refusal
from tests.support.gateway import code_of, text_of

ADDRESS = "ada@lovelace.org"
HOOKS = ["screen", "authorize", "validate", "admit", "recheck", "on_result", "on_masked", "release", "on_reply"]


def guard_with(**hooks):
    return type("Own", (Guard,), hooks)()


def raising(failure):
    def hook(*_):
        raise failure

    return hook


@pytest.mark.parametrize("hook", HOOKS)
async def test_a_refusal_from_any_hook_is_masked_and_recorded(project, up, hook):
    refusal = Refusal(Code.FORBIDDEN, f"Saw {ADDRESS}.", f"Ask {ADDRESS}.", details={"owner": ADDRESS})
    async with project({"up": up.config}).run(guards=[guard_with(**{hook: raising(refusal)})]) as running:
        result = await (await running.wire()).call("up__write")
        assert code_of(result) == "FORBIDDEN" and text_of(result).count("[REDACTED:email]") == 3
        assert [each["code"] for each in running.records(event="call")] == ["FORBIDDEN"]


@pytest.mark.parametrize("hook", [*HOOKS, "after_record"])
async def test_a_hook_that_awaits_something_cancelled_still_leaves_a_record(project, up, hook):
    guard = guard_with(**{hook: raising(asyncio.CancelledError())})
    async with project({"up": up.config}).run(guards=[guard]) as running:
        await (await running.wire()).request("tools/call", {"name": "up__write"})
        assert [each["outcome"] for each in running.records(event="call")] == [
            "ok" if hook == "after_record" else "agent"
        ]


async def test_a_crash_in_the_check_of_access_ends_running_calls_and_spares_a_revocation(project, up):
    is_broken = False

    def refusal(*_):
        if is_broken:
            raise RuntimeError

    async with project({"up": up.config}).run(guards=[guard_with(refusal=refusal)]) as running:
        await running.perform("tokens/create", name="leaver")
        call = (await running.wire()).start("up__write", {"hold": True})
        await up.reached()
        is_broken = True
        await running.perform("tokens/revoke", name="leaver")
        assert code_of(await call) == "OUTCOME_UNKNOWN"
        assert len(running.records(event="token.revoke")) == 1


async def test_an_async_hook_that_nothing_would_await_stops_the_start(project, up):
    async def recheck(*_):
        raise Refusal(Code.FORBIDDEN, "No.", "Stop.")

    with pytest.raises(TypeError, match=r"Own\.recheck cannot wait"):
        async with project({"up": up.config}).run(guards=[guard_with(recheck=recheck)]):
            pass


async def test_calls_are_refused_while_a_guard_lacks_the_configuration(project, up):
    seen = []

    def configure(_, config):
        if config.limits.calls_in_flight == 7:
            raise RuntimeError

    later = guard_with(configure=lambda _, config: seen.append(config.limits.calls_in_flight))
    async with project({"up": up.config}).run(guards=[guard_with(configure=configure), later]) as running:
        wire, settings = await running.wire(), running.gateway.installation.settings
        for most, code in [(7, "INTERNAL_ERROR"), (8, None)]:
            limits = settings.current.limits.model_copy(update={"calls_in_flight": most})
            settings.replace(settings.current.model_copy(update={"limits": limits}))
            assert code_of(await wire.call("up__read")) == code and seen[-1] == most


async def test_a_guard_may_leave_a_masked_page_alone_or_turn_a_result_into_an_error(project, up):
    async def on_masked(*_):
        return None

    guard = guard_with(on_masked=on_masked, on_result=lambda _, call, result: {**result, "isError": True})
    async with project({"up": up.config}).run(guards=[guard]) as running:
        result = await (await running.wire()).call("up__read", {"say": "hello"})
        assert result["isError"] and "hello" in text_of(result)
        assert [each["outcome"] for each in running.records(event="call")] == ["policy"]
