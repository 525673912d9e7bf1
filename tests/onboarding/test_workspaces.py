"""Agents in their own folders and environments, through real `swarmgate stdio` processes and real servers."""

import asyncio
import json
import os
import signal
import sys
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters

from swarmgate.protocol import workspace
from tests.onboarding.conftest import save
from tests.support.clock import eventually
from tests.support.gateway import code_of, text_of
from tests.support.outside import npm_server, playwright_server

FILE_KEYS = {
    "read_text_file": {"reads": ["file.{path|path}"], "error_is_read": True},
    "write_file": {"writes": ["file.{path|path}"]},
}


@pytest.fixture
def folders(tmp_path):
    """Two projects. The name of one begins with the other's."""
    made = tmp_path / "shöp", tmp_path / "shöp two"
    for folder in made:
        save(folder / "src/name.txt", folder.name)
    return made


@pytest.fixture
def window(tmp_path):
    """`window(token, folder)` is the official client with its own `swarmgate stdio`, which notes its id in `pid`."""

    def open(token, folder, era="legacy", env=None, label=None):
        command = [sys.executable, "-m", "swarmgate", "-c", str(tmp_path / "swarmgate.yaml"), "stdio"]
        args = ["-c", 'echo $$ > pid; exec "$@"', "sh", *command, *(["--label", label] if label else [])]
        variables = {"SWARMGATE_TOKEN": token} | (env or {})
        server = StdioServerParameters(command="sh", args=args, env=variables, cwd=folder)
        return Client(server, mode="2026-07-28" if era == "modern" else "legacy")

    return open


def noting_pid(server):
    """The same server, which first writes its process id into its folder."""
    return {"command": "sh", "args": ["-c", 'echo $$ > child; exec "$@"', "sh", server["command"], *server["args"]]}


def pid_in(file):
    return int(file.read_text())


def is_alive(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


async def names(client):
    return {tool.name for tool in (await client.list_tools()).tools}


async def test_each_window_has_its_own_folder_and_child_until_it_ends(start, window, folders, tmp_path):
    shop, other = folders
    files = noting_pid(npm_server("filesystem", ".")) | {"cwd": "caller", "disk": True, "tools": FILE_KEYS}
    running = await start({"files": files}, limits={"children": 3})
    token, name = await running.token(), {"path": "src/name.txt"}
    async with window(token, shop, label="ada") as first:
        async with window(token, other, "modern", label="ada") as second:
            assert text_of(await first.call_tool("files__read_text_file", name)) == "shöp"
            change = name | {"content": "new"}
            assert code_of(await second.call_tool("files__write_file", change)) == "READ_FIRST"
            assert text_of(await second.call_tool("files__read_text_file", name)) == "shöp two"
            (shop / "src/name.txt").write_text("saved in an editor")
            assert code_of(await first.call_tool("files__write_file", change)) == "STALE_STATE"
            assert not (await second.call_tool("files__write_file", change)).is_error
            assert (other / "src/name.txt").read_text() == "new"

            without_proof = await running.wire(token=token, label="ada")
            assert text_of(await without_proof.call("files__list_allowed_directories")).endswith(str(tmp_path))

            children = [pid_in(folder / "child") for folder in (shop, other, tmp_path)]
            await running.clock.skip(24 * 3600)
            await running.sweep()
            await eventually(lambda: not is_alive(children[2]))
            assert is_alive(children[0]) and is_alive(children[1])
        await eventually(lambda: not is_alive(children[1]))
        assert is_alive(children[0])
        os.kill(pid_in(shop / "pid"), signal.SIGKILL)
        await eventually(lambda: not is_alive(children[0]))


async def test_a_projects_connectors_and_rules_hold_only_there_and_after_a_restart(project, window, folders, tmp_path):
    shop, other = folders
    (tmp_path / "link").symlink_to(shop)

    def files(folder):
        return npm_server("filesystem", folder / "src") | {"projects": [folder], "prefix": False}

    memory = npm_server("memory") | {"projects": ["link"], "env": {"MEMORY_FILE_PATH": str(tmp_path / "memory")}}
    gateway = project({"shop": files(shop), "other": files(other), "memory": memory})
    rules = [f"write_file@{tmp_path / 'link'}", "memory__delete_*"]
    write = {"path": "new.txt", "content": "x"}
    async with gateway.run() as running:
        token, admin = await running.token(deny=rules), await running.token(is_admin=True)
    async with window(token, shop / "src", "modern") as inside, window(token, other, "modern") as outside:
        for _ in range(2):
            async with gateway.run() as running:
                await running.settle(fully=True)
                for client, folder in ((inside, shop), (outside, other)):
                    assert text_of(await client.call_tool("read_text_file", {"path": "name.txt"})) == folder.name
                assert code_of(await inside.call_tool("write_file", write)) == "FORBIDDEN"
                assert not (await outside.call_tool("write_file", write)).is_error
                assert code_of(await outside.call_tool("memory__read_graph", {})) == "FORBIDDEN"
                assert not (await inside.call_tool("memory__read_graph", {})).is_error
                wanted = {"write_file", "memory__read_graph", "memory__delete_entities"}
                assert await names(inside) & wanted == {"memory__read_graph"}
                assert await names(outside) & wanted == {"write_file"}
                assert (await outside.list_resources()).resources == []

                without_proof = await running.wire(token=admin)
                assert await without_proof.tools() == {}
                assert code_of(await without_proof.call("memory__read_graph")) == "FORBIDDEN"
                assert wanted < {tool["name"] for tool in (await running.perform("tools/list"))["tools"]}


async def test_a_child_inherits_its_agents_variables_and_their_credentials_are_masked(start, window, folders):
    shop, _ = folders
    everything = npm_server("everything") | {"mask": False}
    inherits = everything | {"inherit_env": "caller", "env": {"REGION": "fixed", "STAGE": "${env:AWS_PROFILE}"}}
    running = await start({"inherits": inherits, "plain": everything})
    await running.settle(fully=True)
    assert running.backends["inherits"].listing is None  # Only the agent has the variable that it needs.
    env = {"AWS_PROFILE": "staging", "REGION": "mine", "SHOP_API_KEY": "open-sesame-4711", "ODD": os.fsdecode(b"\xff")}
    env |= {"DB": "postgres://app:tr0ub4dor-and-3@db/shop", "MSSQL": "Server=db;Password=c0rrect-h0rse;Pooling=on"}
    env |= {"BASH_FUNC_login": "() { local token=$argument; }", "HINT": "see $argument"}
    async with window(await running.token(), shop, env=env) as client:
        await eventually(lambda: running.backends["inherits"].listing, 30)
        seen = json.loads(text_of(await client.call_tool("inherits__get-env", {})))
        assert (seen["AWS_PROFILE"], seen["STAGE"], seen["REGION"]) == ("staging", "staging", "fixed")
        assert seen["SHOP_API_KEY"] == "[REDACTED:secret]"
        assert seen["DB"] == "postgres://app:[REDACTED:secret]@db/shop"
        assert seen["MSSQL"] == "Server=db;Password=[REDACTED:secret];Pooling=on"
        assert seen["HINT"] == "see $argument"
        assert "ODD" in seen and not [name for name in seen if name.startswith("SWARMGATE")]
        assert "AWS_PROFILE" not in text_of(await client.call_tool("plain__get-env", {}))
    assert "open-sesame" not in json.dumps(running.records())


async def test_two_windows_on_one_memory_file_lose_no_write(start, window, folders, tmp_path):
    memory = npm_server("memory") | {"cwd": "caller", "env": {"MEMORY_FILE_PATH": str(tmp_path / "memory.jsonl")}}
    running = await start({"memory": memory})
    token = await running.token()

    def create(client, name):
        entity = {"name": name, "entityType": "note", "observations": []}
        return client.call_tool("memory__create_entities", {"entities": [entity]})

    async with window(token, folders[0], "modern") as first, window(token, folders[1], "modern") as second:
        await asyncio.gather(*(create((first, second)[number % 2], f"n{number}") for number in range(30)))
    assert len((tmp_path / "memory.jsonl").read_text().splitlines()) == 30


async def test_two_windows_have_their_own_browsers_and_files(start, window, folders, tmp_path):
    browser = playwright_server(tmp_path) | {"cwd": "caller"}
    settings = json.loads((tmp_path / "playwright.json").read_text())
    (tmp_path / "playwright.json").write_text(json.dumps({"browser": settings["browser"]}))  # It has no outputDir.
    running = await start({"web": browser})
    token = await running.token()
    async with window(token, folders[0]) as first, window(token, folders[1]) as second:
        for client, word in ((first, "apples"), (second, "pears")):
            await client.call_tool("web__browser_navigate", {"url": f"data:text/html,<h1>{word}</h1>"})
        page = text_of(await first.call_tool("web__browser_snapshot", {}))
        assert "apples" in page and "pears" not in page
        await second.call_tool("web__browser_snapshot", {"filename": "page.md"})
    assert [file.is_relative_to(folders[1]) for file in tmp_path.rglob("page.md")] == [True]


async def test_a_server_that_fails_in_one_folder_is_not_paused_for_the_others(start, window, folders):
    shop, other = folders
    running = await start({"files": npm_server("filesystem", "docs") | {"cwd": "caller", "projects": folders}})
    (shop / "docs").mkdir()
    token, name = await running.token(), "files__list_allowed_directories"
    async with window(token, shop, "modern") as working, window(token, other, "modern") as failing:
        assert name in await names(working)
        for _ in range(running.gateway.limits.failures_before_pause):
            assert code_of(await failing.call_tool(name, {})) == "UPSTREAM_UNAVAILABLE"
        assert text_of(await working.call_tool(name, {})).endswith(str(shop / "docs"))


async def test_the_client_that_starts_the_gateway_gets_the_instructions(here):
    settings = {"listen": "127.0.0.1:0", "auth": {"anonymous": True}, "limits": {"list_wait": "2m"}}
    save(Path("swarmgate.yaml"), json.dumps(settings | {"connectors": {"all": npm_server("everything")}}))
    server = StdioServerParameters(command=sys.executable, args=["-m", "swarmgate", "stdio"], cwd=here.folder)
    async with Client(server, mode="legacy") as client:
        assert client.instructions.startswith("## all\n# Everything Server")


async def test_a_token_without_the_key_opens_no_workspace(start, tmp_path):
    running = await start({})
    wire = await running.wire()
    assert (tmp_path / ".swarmgate" / workspace.KEY_FILE).stat().st_mode & 0o777 == 0o600
    for body, status in (({"key": "", "folder": "Lw==", "environment": []}, 403), ({"folder": "/"}, 400)):
        async with running.http.post(running.url + workspace.PATH, json=body, headers=wire.headers) as response:
            assert response.status == status
    async with wire.post("tools/list", extra_headers={workspace.HEADER: "guess"}) as response:
        assert response.status == workspace.UNKNOWN
