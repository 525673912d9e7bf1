"""`swarmgate check`, against servers that have something wrong."""

import json
import re
import sys

from tests.support.ports import free_port

LISTING = """
import json, sys
answers = {
    "initialize": {"result": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}}},
    "tools/list": {"result": {"tools": json.loads(sys.argv[1])}},
}
for message in map(json.loads, sys.stdin):
    if "id" in message:
        answer = answers.get(message["method"], {"error": {"code": -32601, "message": "Method not found"}})
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **answer}), flush=True)
"""


def listing(*tools, args=(), **settings):
    tools = [{"inputSchema": {"type": "object"}} | ({"name": t} if isinstance(t, str) else t) for t in tools]
    return {"command": sys.executable, "args": ["-c", LISTING, json.dumps(tools), *args], **settings}


def takes(name, argument):
    return {"name": name, "inputSchema": {"type": "object", "properties": {"a": argument}}}


def test_each_finding_is_a_warning_and_a_sound_connector_has_none(project, tmp_path):
    (tmp_path / "home/swarmgate").mkdir(parents=True)
    (tmp_path / "home/swarmgate/master.key").touch()
    connectors = {
        "sound": listing("get", args=["./docs", "--max-tokens", "100000"], prefix=False, tools={"g*": {}}),
        "twin": listing("get", prefix=False),
        "tasks": listing({"name": "slow", "execution": {"taskSupport": "required"}}),
        "long": listing("x" * 43, "y" * 42),
        "rules": listing("get_price", tools={"rules__get_price": {"hidden": True}}),
        "partly": listing(takes("find", {"type": "string", "pattern": "^(?!x)"})),
        "broken": listing(takes("find", {"type": "text"})),
        "wide": listing(args=["--root=."]),
        "flag": listing(args=["--api-key", "hunter2-hunter2"]),
        "variable": listing(env={"DB": "postgres://me:hunter2@db/x", "GITHUB_TOKEN": "${env:PATH}"}),
    }
    expected = {
        "twin": "the tool get is left out, as sound has one of that name",
        "tasks": "the tool slow is left out",
        "long": "x is over 48 characters",
        "rules": "matches no tool; did you mean 'get_price'?",
        "partly": "the tool find is only partly checked",
        "broken": "a schema that is not valid",
        "wide": "args[3] covers the configuration and the data folder and the master key",
        "flag": "args[4] seems to hold a credential",
        "variable": "env.DB seems to hold a credential",
    }
    output = project(connectors).cli("check", "--json", env={"XDG_CONFIG_HOME": str(tmp_path / "home")}).stdout
    reports = {report["name"]: report for report in json.loads(output)["connectors"]}
    assert reports["sound"]["warnings"] == []
    assert (reports["sound"]["protocol"], reports["sound"]["counts"]["tools"]) == ("2025-11-25", 1)
    for name, said in expected.items():
        [warning] = reports[name]["warnings"]
        assert said in warning
    assert "hunter2" not in output


def test_each_failing_connector_is_explained(project):
    crash = "import os, sys; sys.exit('cannot sign in with ' + os.environ['API_KEY'])"
    connectors = {
        "sound": listing("get"),
        "absent": {"command": "no-such-program"},
        "crashing": {"command": sys.executable, "args": ["-c", crash], "env": {"API_KEY": "hunter2"}},
        "closed": {"url": f"http://127.0.0.1:{free_port()}/mcp"},
        "unset": listing(env={"A": "${secret:bank}", "B": "${env:SWARMGATE_UNSET}"}),
    }
    done = project(connectors).cli("check", check=False)
    assert done.returncode == 1
    for said in (
        "sound: ok, MCP 2025-11-25, 1 tool\n",
        "'no-such-program' is not on PATH; install it",
        "exited with status 1\n  | cannot sign in with [REDACTED:",
        "closed: error: it cannot be reached at 127.0.0.1",
        "env.A needs the secret bank; run: swarmgate secret set bank",
        "env.B needs the environment variable SWARMGATE_UNSET",
        "5 connectors, 4 errors, 3 warnings.",
    ):
        assert said in done.stdout
    assert "hunter2" not in done.stdout + done.stderr


def test_a_mistyped_file_is_json_too(project):
    done = project({}, listn="x").cli("check", "--json", check=False)
    report = json.loads(done.stdout)
    assert (done.returncode, report["ok"]) == (1, False)
    assert "did you mean 'listen'?" in report["errors"][0]


async def test_the_edited_file_is_checked_beside_a_running_gateway(start, project):
    running = await start({"old": listing("get")})
    await running.perform("secrets/set", name="bank_account", value="a-bank-key")
    env = {"A": "${secret:bank_account}", "TOKEN": "Bearer ${secret:bank_account}"}
    done = project({"new": listing("get", env=env)}).cli("check")
    assert re.fullmatch(
        r"new: ok, MCP 2025-11-25, 1 tool\n  about \d+ tokens in the list\n  not confined\n"
        r"1 connector, 0 errors, 0 warnings.\n",
        done.stdout,
    )
    assert list(await (await running.wire()).tools()) == ["old__get"]
