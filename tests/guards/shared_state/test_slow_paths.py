import os
import threading

from tests.pipeline.upstream import Upstream
from tests.support.clock import eventually
from tests.support.gateway import code_of


async def test_other_calls_are_answered_while_a_path_key_is_resolved(start, stack, monkeypatch):
    realpath, reached, may_return = os.path.realpath, threading.Event(), threading.Event()

    def hanging(path, **options):
        if str(path).endswith("on-a-slow-disk"):
            reached.set()
            may_return.wait(10)
        return realpath(path, **options)

    up = await stack.enter_async_context(Upstream().serving())
    running = await start({"up": up.config | {"tools": {"read": {"reads": ["file.{path|path}"]}}}})
    wire = await running.wire()
    monkeypatch.setattr(os.path, "realpath", hanging)
    slow = wire.start("up__read", {"path": "on-a-slow-disk"})
    await eventually(reached.is_set)
    assert code_of(await wire.call("up__debug")) is None
    assert [call["name"] for call in up.calls] == ["debug"]
    may_return.set()
    assert code_of(await slow) is None
