"""A bundle that cannot start says why."""

import pytest

from swarmgate.sandbox import worker
from tests.support.gateway import text_of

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
        "good": (GOOD, "hello"),
    }
    for name, (source, _) in cases.items():
        (tmp_path / f"{name}.js").write_text(source)
    gateway = await start({name: {"bundle": f"{name}.js"} for name in cases}, limits={"isolate_boot": "1s"})
    wire = await gateway.wire()
    for name, (_, expected) in cases.items():
        assert expected in await said_by(wire, name)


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
