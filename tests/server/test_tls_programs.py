"""The command line, a stdio client, curl and Node, with a gateway that serves HTTPS in its own process."""

import asyncio
import json
import os
import subprocess
import sys
from datetime import UTC, datetime
from urllib.parse import urlsplit

from mcp import Client, StdioServerParameters

from tests.server.certificates import HOST, ROOT, TLS, issue
from tests.support.gateway import code_of, text_of

READER = """
from mcp.server import MCPServer

server = MCPServer("files")

@server.tool()
def read_file(path: str) -> str:
    return open(path).read()

server.run()
"""
NODE = """
const [port, servername] = process.argv.slice(1);
require("https").get({host: "127.0.0.1", port, servername, path: "/healthz"}, (reply) => reply.pipe(process.stdout));
"""


async def test_from_an_expired_certificate_through_a_renewal_and_a_restart(project, tmp_path):
    issue(tmp_path, not_after=datetime(2020, 1, 1, tzinfo=UTC))
    ROOT.cert_pem.write_to_path(ca := tmp_path / "ca.pem")
    (tmp_path / "note").write_text("hello")
    own = project({"files": {"command": sys.executable, "args": ["-c", READER]}}, tls=TLS)
    async with own.serve() as running:
        try:
            port = urlsplit(running.url).port
            env = os.environ | {"SWARMGATE_TOKEN": own.cli("token", "create", "agent").stdout.strip()}
            bridge = StdioServerParameters(
                command=sys.executable, args=["-m", "swarmgate", "stdio"], env=env, cwd=tmp_path
            )
            async with Client(bridge) as client:
                refused = await client.call_tool("files__read_file", {"path": TLS["key"]})
                assert code_of(refused) == "FORBIDDEN" and "TLS key" in text_of(refused)
                issue(tmp_path)
                assert "tls" in "".join(((done := own.cli("reload")).stdout, done.stderr))
                assert text_of(await client.call_tool("files__read_file", {"path": "note"})) == "hello"
            for command in (
                [
                    "curl",
                    "-sS",
                    "--noproxy",
                    "*",
                    "--cacert",
                    ca,
                    "--resolve",
                    f"{HOST}:{port}:127.0.0.1",
                    f"https://{HOST}:{port}/healthz",
                ],
                ["node", "-e", NODE, str(port), HOST],
            ):
                said = subprocess.check_output(command, env=env | {"NODE_EXTRA_CA_CERTS": str(ca)}, timeout=30)
                assert json.loads(said) == {"status": "ok"}
            assert own.cli("console").stdout.startswith(f"https://{HOST}:{port}/console/")
            (tmp_path / TLS["key"]).unlink()
            assert "privkey.pem) cannot be read" in own.cli("check", check=False).stderr
            assert "Nothing was stopped" in own.cli("restart", check=False).stderr
            issue(tmp_path)
            assert running.url in (await asyncio.to_thread(own.cli, "restart")).stderr
            assert running.url in own.cli("status").stdout
            assert json.loads(own.cli("status", "--ready").stdout) == {"status": "ok"}
        finally:
            own.cli("stop")
    assert "No gateway is serving" in own.cli("status", "--ready", check=False).stderr
    assert "expired at 2020" in (log := running.log.read_text()) and "Traceback" not in log


async def test_the_key_in_use_stays_guarded_when_a_renewal_moves_the_links(project, tmp_path):
    def renew(name):
        (archive := tmp_path / name).mkdir()
        issue(archive)
        for file in TLS.values():
            (tmp_path / file).unlink(missing_ok=True)
            (tmp_path / file).symlink_to(archive / file)

    renew("first")
    own = project({"files": {"command": sys.executable, "args": ["-c", READER]}}, tls=TLS)
    async with own.serve():
        env = os.environ | {"SWARMGATE_TOKEN": own.cli("token", "create", "agent").stdout.strip()}
        bridge = StdioServerParameters(command=sys.executable, args=["-m", "swarmgate", "stdio"], env=env, cwd=tmp_path)
        async with Client(bridge) as client:
            renew("second")
            own.cli("reload")
            renew("third")
            for name in ("first", "second", "third"):
                refused = await client.call_tool("files__read_file", {"path": str(tmp_path / name / TLS["key"])})
                assert "TLS key" in text_of(refused), name
