"""The commands that look after a gateway that runs as a process of its own."""

import asyncio
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import httpx2
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

import swarmgate
from swarmgate.errors import SwarmgateError
from swarmgate.server.logs import LOG_SIZE
from swarmgate.storage.folder import owner_of
from tests.support.gateway import Project, code_of, text_of, write_config

COMMAND = [sys.executable, "-m", "swarmgate"]
SERVER = {"command": sys.executable, "args": [str(Path(__file__).with_name("server.py"))]}
CONNECTORS = {"s": SERVER | {"tools": {"pay": {"approve": True}}, "env": {"REGION": "${env:ONLY_IN_THE_OLD}"}}}
SETTINGS = {"data_dir": "data", "limits": {"approval_wait": "10ms"}, "budget": {"requests": 100_000}}


async def until(condition):
    async with asyncio.timeout(60):
        while not (found := condition()):
            await asyncio.sleep(0.05)
    return found


@pytest.fixture
def serve(tmp_path):
    """Runs `swarmgate serve`, from the code in another folder if one is given. Whatever serves in the end is killed."""
    write_config(tmp_path, CONNECTORS, **SETTINGS)
    started = []

    async def start(code=""):
        env = os.environ | {"ONLY_IN_THE_OLD": "eu"} | ({"PYTHONPATH": str(code)} if code else {})
        started.append(subprocess.Popen([*COMMAND, "serve"], cwd=tmp_path, env=env, stderr=subprocess.DEVNULL))
        return await until(lambda: (owner := owner_of(tmp_path / "data")) and owner.url and owner)

    yield start
    if (owner := owner_of(tmp_path / "data")) and owner.pid:
        with suppress(ProcessLookupError):
            os.kill(owner.pid, signal.SIGKILL)
    for process in started:
        process.kill()
        process.wait()


async def new_token(cli):
    return (await cli("token", "create", "editor")).stdout.strip()


def window(folder, token, mode="legacy"):
    env = os.environ | {"SWARMGATE_TOKEN": token}
    return Client(
        StdioServerParameters(command=COMMAND[0], args=[*COMMAND[1:], "stdio"], env=env, cwd=folder), mode=mode
    )


async def status(cli):
    return json.loads((await cli("status", "--json")).stdout)


async def test_a_gateway_is_reached_whatever_becomes_of_its_file(serve, cli, tmp_path):
    owner, token, file = await serve(), await new_token(cli), tmp_path / "swarmgate.yaml"
    file.write_text("connectors: {s: [\n")
    async with window(tmp_path, token) as client:
        assert code_of(await client.call_tool("s__pay", {})) == "APPROVAL_REQUIRED"
        for text in ("conectors: {}", "connectors: {}", None):  # The second is valid, and names another data folder.
            file.write_text(text) if text else file.unlink()
            assert "Warning" in (await cli("halt", "--all")).stderr
            assert code_of(await client.call_tool("s__work", {})) == "HALTED"
            found = await status(cli)
            assert [each["kind"] for each in found["halts"]] == ["all"]
            await cli("resume", "--all")
        assert (found["pid"], found["version"], found["outdated"]) == (owner.pid, swarmgate.__version__, False)
        assert [(each["name"], each["sessions"]) for each in found["clients"]] == [("editor", 1)]
        [child], [approval] = found["children"], found["approvals"]
        shown = (await cli("status")).stdout
        assert all(str(each) in shown for each in ("editor", child["pid"], approval["id"], "No halts."))
        await cli("approvals", "approve", approval["id"])
        assert text_of(await client.call_tool("s__pay", {})) == "done"
    with pytest.raises(SwarmgateError, match="Put the file back"):
        await cli("add", "other", "other-server")
    assert "Stopped" in (await cli("stop")).stderr
    assert "Serving MCP" in (await cli("logs")).stdout
    [line] = (await cli("logs", "s")).stdout.splitlines()
    assert line.endswith("s: ready for work")


async def test_add_and_remove_reload_and_the_log_is_followed_and_bounded(serve, cli, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/gateway.log").write_text("earlier\n" * ((LOG_SIZE - 2000) // 8))
    await serve()
    assert "Added: more" in (await cli("add", "more", "--", SERVER["command"], *SERVER["args"])).stdout
    logs = await asyncio.create_subprocess_exec(*COMMAND, "logs", "-f", "more", cwd=tmp_path, stdout=subprocess.PIPE)
    try:
        async with asyncio.timeout(60):
            assert b"more: ready for work" in await logs.stdout.readline()
            await cli("call", "more__work", json.dumps({"say": "\n".join(f"step {n} of many" for n in range(100))}))
            for n in range(100):
                assert f"more: step {n} of" in (await logs.stdout.readline()).decode()
    finally:
        logs.kill()
        await logs.wait()
    assert (tmp_path / "data/gateway.log").stat().st_size < 10_000
    assert (tmp_path / "data/gateway.log.old").stat().st_size <= LOG_SIZE
    assert "Removed: more" in (await cli("remove", "more")).stdout


@pytest.mark.parametrize("old", ["another build", "0.1.0"])
async def test_restart_replaces_an_old_gateway_without_failing_a_call(old, serve, cli, tmp_path, stack):
    source = Path(swarmgate.__file__).parent
    if old == "0.1.0":
        release = subprocess.run(["git", "archive", "7a75663", "src"], cwd=source.parents[1], capture_output=True)
        if release.returncode:
            pytest.skip("This checkout does not hold the release's commit.")
        subprocess.run(["tar", "x"], input=release.stdout, cwd=tmp_path, check=True)
    else:
        shutil.copytree(source, tmp_path / "src/swarmgate")
        (tmp_path / "src/swarmgate/extra.py").write_text("OLD = True\n")
    before, project = await serve(tmp_path / "src"), Project(tmp_path)
    token = project.cli("token", "create", "editor", env={"PYTHONPATH": str(tmp_path / "src")}).stdout.strip()
    if old == "0.1.0":
        assert "The old gateway" in project.cli("token", "create", "new", "--deny", "s__pay", check=False).stderr
        # The old gateway cannot enforce a rule, although the installed release finds the file sound.
        write_config(tmp_path, CONNECTORS, **SETTINGS, rules=[{"name": "no", "tools": ["s__pay"], "then": "deny"}])
        assert "The old gateway" in project.cli("reload", check=False).stderr
    checked = project.cli("check", env={"ONLY_IN_THE_OLD": "eu"})
    assert "The old gateway is still serving" in checked.stderr
    assert "The old gateway is still serving" in (await cli("status")).stderr
    env = os.environ | {"SWARMGATE_TOKEN": token}
    bridge = subprocess.run([*COMMAND, "stdio"], input=b"", cwd=tmp_path, env=env, capture_output=True)
    assert b"The old gateway is still serving" in bridge.stderr
    restarted = asyncio.Event()

    async def work(client):
        async with client:
            answers = [text_of(await client.call_tool("s__work", {}))]
            await working.wait()
            while not restarted.is_set():
                answers.append(text_of(await client.call_tool("s__work", {})))
                await asyncio.sleep(0.02)
            return {*answers, text_of(await client.call_tool("s__work", {}))}

    clients = [window(tmp_path, token), window(tmp_path, token, "2026-07-28")]
    if old != "0.1.0":
        http = httpx2.AsyncClient(headers={"authorization": f"Bearer {token}"}, timeout=60, trust_env=False)
        await stack.enter_async_context(http)
        clients.append(Client(streamable_http_client(f"{before.url}/mcp", http_client=http), mode="2026-07-28"))
    working = asyncio.Barrier(len(clients) + 1)
    async with asyncio.timeout(120), asyncio.TaskGroup() as group:
        tasks = [group.create_task(work(each)) for each in clients]
        await working.wait()
        assert "Restarted" in (await cli("restart")).stderr
        restarted.set()
    assert [each.result() for each in tasks] == [{"done"}] * len(clients)
    after = await status(cli)
    assert (after["outdated"], after["pid"] == before.pid) == (False, False)


async def test_restart_leaves_a_working_gateway_alone_if_it_would_do_harm(serve, cli, tmp_path, monkeypatch):
    settings = SETTINGS | {"limits": {"shutdown_wait": "1s"}}
    write_config(tmp_path, CONNECTORS, **settings)
    owner = await serve()

    async def refused(cause):
        with pytest.raises(SwarmgateError, match=rf"(?s){cause}.*Nothing was stopped"):
            await cli("restart")
        assert owner_of(tmp_path / "data") == owner

    with socket.create_server(("127.0.0.1", 0)) as taken:
        listen = f"127.0.0.1:{taken.getsockname()[1]}"
        for cause, change in {
            "Cannot listen": {"listen": listen},
            "data_dir": {"data_dir": "x"},
            "oops": {"oops": 1},
        }.items():
            write_config(tmp_path, CONNECTORS, **settings | change)
            await refused(cause)
    write_config(tmp_path, CONNECTORS, **settings)
    (lock := tmp_path / "swarmgate.lock").write_text("<<<<<<< HEAD\n")
    await refused(lock.name)
    lock.unlink()
    call = asyncio.ensure_future(cli("call", "s__work", json.dumps({"say": "begun", "until": str(tmp_path / "go")})))
    await until(lambda: "begun" in (tmp_path / "data/gateway.log").read_text())
    restart = await asyncio.to_thread(subprocess.run, [*COMMAND, "restart"], cwd=tmp_path, capture_output=True)
    (tmp_path / "go").touch()
    assert b"A call is still running" in restart.stderr
    assert "done" in (await call).stdout
    monkeypatch.setenv("SWARMGATE_MASTER_KEY", os.environ["SWARMGATE_MASTER_KEY"][::-1])
    await refused("(?i:master.key)")
