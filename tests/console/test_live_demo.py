"""The end of `swarmgate demo`."""

import asyncio
import os
import signal
import sys

import aiohttp
import pytest

from swarmgate.cli.demo import demo
from tests.support.clock import eventually


@pytest.mark.parametrize(("terminal", "exit_", "parts"), [(True, False, 2), (True, True, 1), (False, False, 1)])
def test_it_stays_only_for_a_person_who_has_not_asked_it_to_end(monkeypatch, terminal, exit_, parts):
    played = []
    monkeypatch.setattr("swarmgate.cli.demo.run", lambda part: played.append(part.__name__))
    monkeypatch.setattr(sys.stdout, "isatty", lambda: terminal)
    demo(exit_)
    assert played == ["play", "stay"][:parts]


async def test_its_link_opens_on_a_working_swarm_and_ctrl_c_leaves_nothing(tmp_path, stack):
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-c", "import uvloop, swarmgate.demo.live as live; uvloop.run(live.stay())"),
        env=os.environ | {"BROWSER": "true", "TMPDIR": str(tmp_path)},
        stdout=asyncio.subprocess.PIPE,
    )
    stack.callback(lambda: process.returncode is None and process.kill())
    while not (line := (await process.stdout.readuntil()).decode().strip()).startswith("http://127.0.0.1:"):
        pass
    address, _, code = line.partition("#")
    http = await stack.enter_async_context(aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True)))
    (await http.post(address, json={"credential": code}, raise_for_status=True)).release()

    async def is_busy():
        async with http.get(address.replace("sign-in", "")) as page:
            text = await page.text()
        return "1 call waits for approval" in text and "inventory__get_item" in text

    await eventually(is_busy, 30)
    process.send_signal(signal.SIGINT)
    assert await asyncio.wait_for(process.wait(), 20) == 0
    assert list(tmp_path.iterdir()) == []
