"""The wheel, installed outside the checkout without the dev packages, and used as a new user would.

With `--oldest`, each dependency is installed at its lower bound in place of its version in constraints.txt.
"""

import asyncio
import os
import re
import subprocess
import sys
import tempfile
import tomllib
import venv
import zipfile
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp
from packaging.requirements import Requirement

from swarmgate.console.pages import PAGES
from tests.support.clock import eventually
from tests.support.gateway import ERAS, Running, text_of, write_config
from tests.support.stores import PostgresServer, RedisServer

ROOT = Path(__file__).parent.parent
BUNDLE = 'swarmgate.connector({tools: {who: {verb: "query", handler: () => "Write to ada@example.com"}}});'
CONNECTORS = {
    "shop": {"python": "shop/shop_connector/tools.py"},
    "stock": {"manifest": "stock/manifest.yaml", "secrets": {"API_URL": "${secret:stock}"}},
}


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


def lower_bounds():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for each in map(Requirement, project["dependencies"] + project["optional-dependencies"]["fleet"]):
        (version,) = (bound.version for bound in each.specifier if bound.operator == ">=")
        yield f"{each.name}=={version}\n"


class User:
    """Has an environment, a home and a project folder, and nothing of the checkout."""

    def __init__(self, home, name):
        self.folder = home / name
        self.folder.mkdir()
        self.command = home / "env/bin/swarmgate"
        self.options = {"cwd": self.folder, "env": {"HOME": str(home), "PATH": os.defpath}}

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


async def tour(user, **settings):
    for name, language in (("shop", "python"), ("stock", "yaml"), ("notes", "typescript")):
        user.cli("new", name, "--language", language)
    (user.folder / "who.js").write_text(BUNDLE)
    write_config(user.folder, CONNECTORS, **settings)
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
        await open_console(running, user.cli("console"))
    assert re.search(r"people \d+, shop \d+", user.cli("audit", "verify"))


def main(home):
    wheel, constraints = build(home), ROOT / "constraints.txt"
    if sys.argv[1:] == ["--oldest"]:
        (constraints := home / "oldest.txt").write_text("".join(lower_bounds()))
    venv.create(home / "env")
    install = (sys.executable, "-m", "pip", "--python", home / "env/bin/python", "install", "--no-compile")

    run(*install, "--constraint", constraints, wheel)
    alone, fleet = User(home, "alone"), User(home, "fleet")
    assert "Lost updates" in alone.cli("demo", "--exit")
    asyncio.run(tour(alone))
    print(f"{wheel.name} works alone.")

    with RedisServer() as redis, PostgresServer(fsync="off") as postgres:
        stores = {"redis": redis.url, "database": postgres.url}
        write_config(fleet.folder, {}, **stores)
        assert "swarmgate[fleet]" in fleet.cli("serve", succeeds=False)
        run(*install, "--constraint", constraints, f"{wheel}[fleet]")
        asyncio.run(tour(fleet, **stores))
    print("With the fleet extra, it works on Redis and PostgreSQL.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
