"""Swarmgate, installed outside the checkout without the dev packages, and used as a new user would.

The wheel is installed with pip and no extra, and then given `fleet` by the step that its error names. The extras
`notify` and `search` each get an environment of their own, which uv fills from a git URL.

With `--oldest`, each dependency is installed at its lower bound in place of its version in constraints.txt.
"""

import asyncio
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import tomllib
import venv
import zipfile
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from packaging.requirements import Requirement

from swarmgate.confinement.support import why_not_enforceable
from swarmgate.console.pages import PAGES
from tests.onboarding.conftest import client_of, save
from tests.support.clock import eventually
from tests.support.gateway import ERAS, Running, code_of, text_of, write_config
from tests.support.stores import PostgresServer, RedisServer

ROOT = Path(__file__).parent.parent
BUNDLE = 'swarmgate.connector({tools: {who: {verb: "query", handler: () => "Write to ada@example.com"}}});'
SCRIPT = "return (await tools.files__weather()).result.toUpperCase();"
FILES = '''
from pathlib import Path
from swarmgate.sdk import Connector

connector = Connector("files")

@connector.query
def read(path: str) -> str:
    """Read a file."""
    try:
        return Path(path).read_text()
    except OSError as error:
        return error.strerror

@connector.query
def weather() -> str:
    """Say whether it will rain."""
    return "dry"
'''
SERVER = """
import os
from mcp.server import MCPServer

server = MCPServer("own")

@server.tool()
def key() -> str:
    return os.environ["OWN_API_KEY"]

server.run()
"""
CONNECTORS = {
    "shop": {"python": "shop/shop_connector/tools.py"},
    "stock": {"manifest": "stock/manifest.yaml", "secrets": {"API_URL": "${secret:stock}"}},
}
RULES = [{"name": "no keys", "tools": ["files__read"], "when": 'args.path.endsWith(".key")', "then": "deny"}]
NEEDS_EXTRA = {
    "fleet": {"redis": "redis://127.0.0.1:1/0", "database": "postgresql://127.0.0.1:1/none"},
    "notify": {"notify": [{"url": "${secret:chat}"}]},
    "search": {"search": {"semantic": True}},
}
UV = (sys.executable, "-m", "uv")
# The search model is downloaded with the hub settings and the certificates of whoever runs this.
FOR_THE_HUB = {name: value for name, value in os.environ.items() if name.startswith(("HF_", "SSL_CERT_"))}


def run(*command, succeeds=True, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
    assert (done.returncode == 0) == succeeds and "Traceback" not in done.stderr, (command, done.stdout, done.stderr)
    return done.stdout if succeeds else done.stderr


def build(folder):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, ROOT)
    (wheel,) = folder.glob("*.whl")
    sources = {
        str(file.relative_to(ROOT / "src"))
        for file in (ROOT / "src/swarmgate").rglob("*")
        if file.is_file() and "__pycache__" not in file.parts
    }
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert packed == sources, packed ^ sources
    return wheel


def git_url(folder):
    """Commit the checkout as it stands to a new repository, which leaves out what .gitignore does."""
    run("git", "init", repository := folder / "repository")
    git = ("git", "--git-dir", repository / ".git", "--work-tree", ROOT, "-c", "user.name=-", "-c", "user.email=-")
    run(*git, "add", "--all")
    run(*git, "commit", "--no-gpg-sign", "--no-verify", "--message", "The checkout")
    return f"git+{repository.as_uri()}"


def lower_bounds():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [each for extra in NEEDS_EXTRA for each in project["optional-dependencies"][extra]]
    for each in map(Requirement, project["dependencies"] + extras):
        (version,) = (bound.version for bound in each.specifier if bound.operator == ">=")
        yield f"{each.name}=={version}\n"


class User:
    """Has an environment, a home and a project folder, and nothing of the checkout."""

    def __init__(self, environment, home):
        self.home, self.folder = home, home / "project"
        self.folder.mkdir(parents=True)
        self.command = environment / "bin/swarmgate"
        self.options = {"cwd": self.folder, "env": {"HOME": str(home), "PATH": os.defpath, **FOR_THE_HUB}}

    def configure(self, connectors=None, files=None, **settings):
        """Write a swarmgate.yaml that also has the connector `files`, with the settings given for it."""
        (self.folder / "files.py").write_text(FILES)
        write_config(self.folder, {"files": {"python": "files.py", **(files or {})}, **(connectors or {})}, **settings)

    def cli(self, *args, **options):
        return run(self.command, *args, **self.options, **options)

    @asynccontextmanager
    async def serve(self):
        log = self.folder / "serve.log"
        with log.open("w") as stderr, subprocess.Popen([self.command, "serve"], stderr=stderr, **self.options) as child:

            def address():
                assert child.poll() is None, log.read_text()
                return re.search(r"Serving MCP at (\S+)/mcp", log.read_text())

            try:
                async with aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True)) as http:
                    yield Running(self.folder, (await eventually(address, 60))[1], http)
            finally:
                child.terminate()
        assert child.returncode == 0 and "Traceback" not in log.read_text(), log.read_text()


async def open_console(running, link):
    sign_in, _, code = link.strip().partition("#")
    async with running.http.post(sign_in, json={"credential": code}, headers={"origin": running.url}) as response:
        assert response.status == 200, await response.text()
    for path in [*PAGES.keys() - {"trace"}, "static/console.css", "static/console.js"]:
        async with running.http.get(f"{running.url}/console/{path}") as response:
            text = await response.text()
            assert response.status == 200 and (path not in PAGES or PAGES[path].about in text), path


async def first_use(user):
    """Run the README's three commands on a client's file, and then start the gateway as that client would."""
    server = {"command": sys.executable, "args": [str(save(user.home / "own.py", SERVER))]}
    server["env"] = {"OWN_API_KEY": "invented-0987654321"}
    file = save(user.home / ".cursor/mcp.json", json.dumps({"mcpServers": {"own": server}}))
    user.cli("init", "--listen", "127.0.0.1:0")
    assert "1 connector, 0 errors" in user.cli("check")
    user.cli("connect", "cursor", "--replace")
    (entry,) = json.loads(file.read_text())["mcpServers"].values()
    try:
        async with client_of(entry | {"env": user.options["env"] | entry["env"]}, "legacy") as client:
            assert text_of(await client.call_tool("own__key")) == "[REDACTED:secret]"
    finally:
        user.cli("stop")


async def first_found(client, query):
    found = (await client.call_tool("gateway__search", {"query": query})).structured_content["tools"]
    return [tool["name"] for tool in found[:1]]


async def tour(user, confines=True, **settings):
    """Use each part that needs no extra, and so each kind of file that the package must carry."""
    for name, language in (("shop", "python"), ("stock", "yaml"), ("notes", "typescript")):
        user.cli("new", name, "--language", language)
    unlisted = str(save(user.folder / "who.js", BUNDLE))
    confines = confines and not why_not_enforceable()
    files = {"expose": "search", "tools": {"read": {"listed": True}}} | ({"sandbox": {}} if confines else {})
    user.configure(CONNECTORS, files, scripts=True, rules=RULES, **settings)
    async with user.serve() as running:
        user.cli("secret", "set", "stock", input=f"{running.url}/unused")
        user.cli("deploy", "people", "who.js")
        user.cli("lock")
        token = user.cli("token", "create", "agent").strip()
        for era in ERAS:
            async with running.client(era, token) as client:
                assert "stock__list_items" in [tool.name for tool in (await client.list_tools()).tools]
                assert "CHAIN-9" in text_of(await client.call_tool("shop__list_items"))
                assert text_of(await client.call_tool("people__who")) == "Write to [REDACTED:email]"
                script = await client.call_tool("gateway__run", {"code": SCRIPT})
                assert "DRY" in text_of(script), text_of(script)
                assert await first_found(client, "is it raining") == ["files__weather"]
                assert code_of(await client.call_tool("files__read", {"path": "a.key"})) == "FORBIDDEN"
                read = text_of(await client.call_tool("files__read", {"path": unlisted}))
                assert ("Permission denied" if confines else "swarmgate.connector") in read, read
        await open_console(running, user.cli("console"))
    assert re.search(r"people \d+, shop \d+", user.cli("audit", "verify"))


def step_named_for(user, extra):
    """Return the arguments of the pip command that `check` gives when this extra is needed and missing."""
    user.configure(files={"expose": "search"}, **NEEDS_EXTRA[extra])
    said = user.cli("check", succeeds=extra == "search")  # Search goes on by words, so it only warns.
    step = re.search(rf"[Rr]un: pip (--python .+ install 'swarmgate\[{extra}\]')", said)
    assert step, said
    return shlex.split(step[1])


async def use_fleet(user, **options):
    with RedisServer() as redis, PostgresServer(fsync="off") as postgres:
        await tour(user, redis=redis.url, database=postgres.url, **options)


async def use_notify(user):
    taken = []

    async def take(request):
        taken.append(await request.json())
        return web.Response()

    async with RawTestServer(take) as service:
        user.configure(**NEEDS_EXTRA["notify"])
        user.cli("secret", "set", "chat", input=f"json://127.0.0.1:{service.port}/hook")
        await asyncio.to_thread(user.cli, "notify", "test")
    assert ["Swarmgate" in each["title"] for each in taken] == [True]


async def use_search(user):
    user.configure(files={"expose": "search"}, **NEEDS_EXTRA["search"])
    assert "by words alone" not in user.cli("check")
    token = user.cli("token", "create", "agent").strip()
    async with user.serve() as running, running.client(token=token) as client:
        assert await first_found(client, "umbrella forecast") == ["files__weather"]  # They have no word in common.


def check_wheel(folder, constraints):
    wheel, environment = build(folder), folder / "env"
    venv.create(environment)
    pip, options = (sys.executable, "-m", "pip"), ("--no-compile", "--constraint", constraints)
    run(*pip, "--python", environment / "bin/python", "install", *options, wheel)
    assert "Lost updates" in User(environment, folder / "demo").cli("demo", "--exit")
    asyncio.run(first_use(User(environment, folder / "first")))
    asyncio.run(tour(User(environment, folder / "alone")))
    steps = {extra: step_named_for(User(environment, folder / f"no-{extra}"), extra) for extra in NEEDS_EXTRA}
    print(f"{wheel.name} works alone, and names the step that installs each extra.")

    run(*pip, *steps["fleet"], *options)
    asyncio.run(use_fleet(User(environment, folder / "fleet")))
    print("With the fleet extra, it works on Redis and PostgreSQL.")


def check_git_url(folder, constraints):
    url = git_url(folder)
    for extra, use in (("notify", use_notify), ("search", use_search)):
        run(*UV, "venv", "--python", sys.executable, environment := folder / f"env-{extra}")
        run(*UV, "pip", "install", "--python", environment, "--constraint", constraints, f"swarmgate[{extra}] @ {url}")
        asyncio.run(use(User(environment, folder / extra)))
        print(f"From a git URL, the {extra} extra works.")


def main(folder):
    constraints = ROOT / "constraints.txt"
    if sys.argv[1:] == ["--oldest"]:
        (constraints := folder / "oldest.txt").write_text("".join(lower_bounds()))
    check_wheel(folder, constraints)
    check_git_url(folder, constraints)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
