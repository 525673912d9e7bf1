"""A bundle that cannot start says why."""

import asyncio

import pytest

from swarmgate.sandbox import worker
from tests.sandbox.conftest import NEIGHBOUR, neighbour_answering
from tests.support.clock import eventually
from tests.support.gateway import text_of, write_config

GOOD = 'swarmgate.connector({tools: {say: {handler: () => "hello"}}});'


async def said_by(wire, name):
    response = await wire.request("tools/call", {"name": f"{name}__say"})
    return text_of(response["result"]) if "result" in response else response["error"]["message"]


async def test_a_bundle_that_fails_to_boot_says_why_and_spares_the_rest(start, tmp_path):
    cases = {
        "syntax": ("swarmgate.connector({", "Unexpected end of input"),
        "throws": ("throw new Error('no key'); swarmgate", "failed as it started: no key"),
        "rejects": ("Promise.reject(new Error('no luck')); swarmgate", "failed as it started: no luck"),
        "silent": ("swarmgate", "limits.isolate_boot"),
        "loops": ("for (;;); swarmgate", "still computing"),
        "grows": ("new ArrayBuffer(2 ** 30); swarmgate", "ran out of memory"),
    }
    for name, (source, _) in cases.items():
        (tmp_path / f"{name}.js").write_text(source)
    (tmp_path / "neighbour.js").write_text(NEIGHBOUR)
    limits = {"isolate_boot": "1s", "failures_before_pause": 1, "pause_min": "10s"}
    gateway = await start({"neighbour": {"bundle": "neighbour.js"}}, limits=limits)
    wire = await gateway.wire()
    async with neighbour_answering(gateway):
        write_config(tmp_path, {name: {"bundle": f"{name}.js"} for name in ("neighbour", *cases)}, limits=limits)
        await gateway.perform("config/reload")
        answers = await asyncio.gather(*(said_by(wire, name) for name in cases))
        for said, (_, expected) in zip(answers, cases.values(), strict=True):
            assert expected in said
        (tmp_path / "loops.js").write_text(GOOD)
        await gateway.clock.skip(10)

        async def works_again():
            return await said_by(wire, "loops") == "hello"

        await eventually(works_again, 60)


def missing():
    raise FileNotFoundError


@pytest.mark.parametrize(
    ("find", "expected"), [(missing, "Deno is missing"), (lambda: "/usr/bin/false", "Deno exited with status 1")]
)
async def test_a_missing_or_broken_deno_is_named(start, tmp_path, monkeypatch, find, expected):
    (tmp_path / "good.js").write_text(GOOD)
    monkeypatch.setattr(worker, "find_deno_bin", find)
    gateway = await start({"good": {"bundle": "good.js"}})
    assert expected in await said_by(await gateway.wire(), "good")
