import asyncio
import base64
import json
import signal
import socket

import psutil
import pytest
from typer.testing import CliRunner

from swarmgate.cli import app
from swarmgate.errors import SwarmgateError
from tests.pipeline.upstream import said
from tests.support.clock import eventually
from tests.support.gateway import code_of, text_of


@pytest.fixture(params=["running", "stopped"])
async def cli(request, project, stack, up, monkeypatch):
    """Commands, in a thread of this process, which spares each the start of an interpreter."""
    monkeypatch.setattr("swarmgate.server.logs.log_to_stderr", lambda *_: None)
    folder = project({"up": up.config, "locked": up.config | {"headers": {"x": "${secret:key}"}}})
    if request.param == "running":
        await stack.enter_async_context(folder.run())

    async def run(*args, input=None):
        args = ["-c", str(folder.folder / "swarmgate.yaml"), *args]
        return await asyncio.to_thread(CliRunner().invoke, app, args, input=input, catch_exceptions=False)

    return run


async def test_token_commands(cli):
    made = await cli("token", "create", "alice", "--allow", "up__*", "--read-only", "--expires", "30d")
    (secret,) = made.stdout.split()
    assert secret.startswith("sg_")
    assert [tool["name"] for tool in json.loads((await cli("tools", "--token", "alice", "--json")).stdout)] == [
        "up__read"
    ]
    await cli("token", "revoke", "alice")
    table = (await cli("token", "list")).stdout
    assert "revoked" in table and "up__* read-only" in table and secret not in table
    with pytest.raises(SwarmgateError, match="alice is revoked"):
        await cli("tools", "--token", "alice")
    await cli("token", "create", "alice")
    assert [each["status"] for each in json.loads((await cli("token", "list", "--json")).stdout)] == [
        "revoked",
        "active",
    ]


async def test_secret_tools_and_call_commands(cli, up):
    listed = await cli("tools")
    assert "up__write" in listed.stdout and "locked is left out" in listed.stderr
    assert "Used by: locked" in (await cli("secret", "set", "key", input="\ufeffplum-tree\r\n")).stderr
    up.answer = lambda request: said(request.headers["x"])
    called = await cli("call", "locked__read", "-", input='\ufeff{"say": "fine"}\r\n')
    assert up.calls[-1]["arguments"] == {"say": "fine"}
    assert called.exit_code == 0 and called.stdout.startswith("[REDACTED:secret]\n")
    assert "plum-tree" in [request.headers.get("x") for request, _ in up.requests]
    assert [each["name"] for each in json.loads((await cli("secret", "list", "--json")).stdout)] == ["key"]
    await cli("secret", "delete", "key")
    refused = await cli("call", "locked__read", "--json")
    assert refused.exit_code == 1 and code_of(json.loads(refused.stdout)) == "UPSTREAM_UNAVAILABLE"


async def test_a_failure_names_its_cause(cli):
    for args, cause in [
        (["token", "revoke", "nobody"], "no token named"),
        (["secret", "set", "key"], "this one has 3"),
        (["secret", "set", "a b"], "A secret's name"),
        (["secret", "delete", "key"], "no secret named"),
        (["budget", "reset", "--connector", "pu"], "The connectors are: up, locked"),
        (["call", "up__raed"], "Did you mean up__read"),
        (["call", "up__read", "{a: 1}"], "must be a JSON object"),
        (["call", "up__read", "[1]"], "arguments"),
        (["call", "up__read", '{"a": NaN}'], "JSON"),
        (["call", "up__read", '{"a":' * 300 + "1" + "}" * 300], "json_depth"),
    ]:
        with pytest.raises(SwarmgateError, match=cause):
            await cli(*args, input="abc")


async def failure(folder, *args, **options):
    done = await asyncio.to_thread(folder.cli, *args, check=False, **options)
    assert done.returncode == 1 and not done.stdout and len(done.stderr.splitlines()) == 1, done
    return done.stderr


async def test_a_running_gateway_refuses_a_second_one_and_another_key(start):
    running = await start({})
    assert f"in use by the gateway at {running.url}" in await failure(running, "serve")
    other = {"SWARMGATE_MASTER_KEY": base64.b64encode(b"x" * 32).decode()}
    assert "another master key" in await failure(running, "token", "list", env=other)


async def test_a_port_in_use_is_named(project):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        assert f"Cannot listen on {address}" in await failure(project({}, listen=address), "serve")


@pytest.mark.parametrize("signals", [1, 2])
async def test_sigterm_finishes_running_calls_and_ends_all_children(project, child, signals):
    async with project({"kid": child()}).serve() as running:
        call = (await running.wire()).start("kid__show", {"until": "go"})
        await eventually((running.folder / "child.json").exists)
        async with running.http.get(f"{running.url}/readyz") as response:
            assert response.status == 200
        children = psutil.Process(running.process.pid).children(recursive=True)
        running.process.send_signal(signal.SIGTERM)
        await eventually(lambda: "Stopping" in running.log.read_text())
        if signals == 1:
            (running.folder / "go").touch()
            assert text_of(await call).startswith("given")
        else:
            running.process.send_signal(signal.SIGTERM)
            assert code_of(await call) == "OUTCOME_UNKNOWN"
        await eventually(lambda: running.process.poll() is not None, 30)
    assert running.process.returncode == 0 and "Traceback" not in running.log.read_text()
    assert children and not [each for each in children if each.is_running()]
    assert len(running.records("kid", "call")) == 1
