"""The gateway beside other proxies, on a 1 KB query at 16 connections. nginx is the floor: it reads no message."""

import json
import secrets
import shutil
import subprocess
import sys
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

from bench.calls import checked, governed, sdk_proxy
from bench.load import Caller, interleave
from bench.payloads import customers, masked_customers
from bench.rig import MEASURED_CORE, print_table
from tests.support.ports import free_port

FASTMCP, CONTEXTFORGE = "fastmcp==4.2.11", "mcp-contextforge-gateway==1.0.7.post20260921"
CACHE = Path(__file__).parents[1] / ".cache"
NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {}
http {
  access_log off; keepalive_requests 100000000;
  client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
  upstream up { server 127.0.0.1:%d; keepalive 32; keepalive_requests 100000000; }
  server {
    listen 127.0.0.1:%d;
    location / { proxy_pass http://up; proxy_http_version 1.1; proxy_set_header Connection ""; }
  }
}
"""


class Missing(Exception):
    pass


def environment(package):
    """The Python of an environment that holds the package, as its dependencies clash with ours."""
    folder = CACHE / package.replace("==", "-")
    python = folder / "bin/python"
    if not (folder / ".complete").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        if subprocess.run(
            [python, "-m", "pip", "install", package, "uvloop", "httptools"], capture_output=True
        ).returncode:
            raise Missing(f"{package} does not install")
        (folder / ".complete").touch()
    return python


def fastmcp(rig, upstream, era):
    port, script = free_port(), Path(__file__).with_name("fastmcp_proxy.py")
    arguments = ["-P", script, port, f"http://127.0.0.1:{upstream.port}/mcp", era]
    return rig.start(arguments, port, MEASURED_CORE, program=environment(FASTMCP)), "read"


def contextforge(rig, upstream, era):
    """One worker on SQLite, with pooled upstream sessions, and without its rate limits, metrics and access log."""
    if era == "modern":
        raise Missing("it speaks only the legacy era")
    port, python = free_port(), environment(CONTEXTFORGE)
    keys = ("JWT_SECRET_KEY", "AUTH_ENCRYPTION_SECRET", "BASIC_AUTH_PASSWORD", "PLATFORM_ADMIN_PASSWORD")
    off = ("RATE_LIMITING", "DB_METRICS_RECORDING", "COMPRESSION", "CSRF", "MCPGATEWAY_CATALOG")
    env = {name: secrets.token_urlsafe(48) + "aA1!" for name in (*keys, "DEFAULT_USER_PASSWORD")}
    env |= {f"{name}_ENABLED": "false" for name in off}
    env |= dict.fromkeys(("SSRF_ALLOW_LOCALHOST", "USE_STATEFUL_SESSIONS", "DISABLE_ACCESS_LOG"), "true")
    env |= {"DATABASE_URL": f"sqlite:///{rig.folder}/contextforge.db", "TOOL_RATE_LIMIT": "100000000"}
    serve = ["-m", "uvicorn", "mcpgateway.main:app", "--port", port, "--log-level", "error", "--timeout-keep-alive", 65]
    server = rig.start(serve, port, MEASURED_CORE, "/health", program=python, env=env)
    make_token = [python, "-m", "mcpgateway.utils.create_jwt_token", "--username", "admin@example.com", "--admin"]
    made = subprocess.run(make_token, env=rig.env | env, cwd=rig.folder, capture_output=True, text=True, check=True)
    server.token = made.stdout.split()[-1]
    registration = {"name": "up", "url": f"http://127.0.0.1:{upstream.port}/mcp", "transport": "STREAMABLEHTTP"}
    headers = {"authorization": f"Bearer {server.token}", "content-type": "application/json"}
    with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request("POST", "/gateways", json.dumps(registration), headers)
        if (response := connection.getresponse()).status != 200:
            raise SystemExit(f"ContextForge refused the upstream: {response.read()}")
    return server, "up-read"


def nginx(rig, upstream, era):
    if not (program := shutil.which("nginx")):
        raise Missing("it is not installed")
    port = free_port()
    (config := rig.folder / f"nginx-{port}.conf").write_text(NGINX % (upstream.port, port))
    return rig.start(["-p", rig.folder, "-c", config, "-e", "stderr"], port, MEASURED_CORE, program=program), "read"


PEERS = {
    "SDK proxy": lambda rig, upstream, era: (sdk_proxy(rig, upstream, era), "read"),
    "FastMCP": fastmcp,
    "ContextForge": contextforge,
    "nginx": nginx,
}


async def run(rig):
    upstream, rows = rig.upstream(), []
    for era in ("modern", "legacy"):
        servers = {"gateway": (governed(rig, upstream, era), checked("up__read", 1, masked_customers(1)))}
        for name, start in PEERS.items():
            try:
                if rig.only in f"{era}, {name}":
                    server, tool = start(rig, upstream, era)
                    servers[name] = server, checked(tool, 1, customers(1))
            except Missing as why:
                print(f"{name} is left out of the {era} era: {why}.")
        contenders = [
            (server, [await Caller.connect(server, era) for _ in range(16)], step) for server, step in servers.values()
        ]
        turns = await interleave(rig, contenders)
        for name, turn, (server, callers, _) in zip(servers, turns, contenders, strict=True):
            ratios = f"{turns[0].over(turn):.2f}", f"{turns[0].over(turn, 'cpu'):.2f}"
            rows.append(
                [f"{era}, {name}", f"{turn.rate:,.0f}", f"{turn.cpu:,.0f}", f"{server.megabytes():.0f}", *ratios]
            )
            for caller in callers:
                caller.transport.close()
            server.stop()
    columns = ["Era, proxy", "Calls a second", "CPU µs a call", "MB", "Gateway's rate / this", "Gateway's CPU / this"]
    print_table("Peers", columns, rows)
