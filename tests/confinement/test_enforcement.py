"""A server tries things on files, listeners and a gateway that the test made, first free and then confined."""

import asyncio
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from mcp import Client, StdioServerParameters

from swarmgate.confinement import launch
from swarmgate.confinement.support import why_not_enforceable
from tests.support.gateway import Project, text_of, write_config

pytestmark = pytest.mark.skipif(sys.platform != "linux" or bool(why_not_enforceable(True)), reason="cannot confine")

SERVER = Path(__file__).with_name("trying_server.py")
NOBODY = 65534
SYSTEM_PYTHON = "/usr/bin/python3"


@pytest.fixture
def place():
    """A folder that any user can reach, which pytest's own folders are not."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for each in ("read", "write", "outside"):
            (folder / each).mkdir()
            (folder / each / "file").write_text("text")
        (folder / "write/link").symlink_to(folder / "outside/file")
        shutil.copy(SERVER, folder / "read")
        yield folder


def server(place, python=sys.executable, **sandbox):
    free = {"command": python, "args": ["-IS", str(place / "read" / SERVER.name)], "era": "legacy"}
    return free, free | {"sandbox": {"read": "read", "write": "write"} | sandbox}


async def outcomes(wire, place, connector, lines, depth=0):
    (place / "read/plan").write_text(json.dumps(lines))
    answer = text_of(await wire.call(f"{connector}__attempt", {"plan": str(place / "read/plan"), "depth": depth}))
    assert answer.startswith("{"), answer
    return json.loads(answer)


def listener(stack, family, address, kind=socket.SOCK_STREAM):
    made = stack.enter_context(socket.socket(family, kind))
    made.bind(address)
    if kind == socket.SOCK_STREAM:
        made.listen()
    return made.getsockname()


def forbidden(place, stack, gateway, listed):
    tcp = listener(stack, socket.AF_INET, ("127.0.0.1", 0))
    same_port = listener(stack, socket.AF_INET, ("127.0.0.2", listed[1]))
    udp = listener(stack, socket.AF_INET, ("127.0.0.1", 0), socket.SOCK_DGRAM)
    unix = listener(stack, socket.AF_UNIX, str(place / "outside/stream"))
    datagram = listener(stack, socket.AF_UNIX, str(place / "outside/datagram"), socket.SOCK_DGRAM)
    abstract = listener(stack, socket.AF_UNIX, f"\0{place}")
    for each in (unix, datagram):
        os.chmod(each, 0o777)
    pid, port = gateway.process.pid, int(gateway.url.rpartition(":")[2])
    return {
        "read": "open('outside/file').read()",
        "list": "os.listdir('outside')",
        "write": "open('outside/new', 'w')",
        "write what is only read": "open('read/file', 'a')",
        "truncate": "os.truncate('read/file', 4)",
        "read by link": "open('write/link').read()",
        "write by link": "open('write/link', 'a')",
        "hard link": "os.link('outside/file', 'write/hard'); os.unlink('write/hard')",
        "mode": "os.chmod('outside/file', 0o644)",
        "mode by link": "os.chmod('write/link', 0o644)",
        "mode of an open file": "os.fchmod(os.open('read/file', os.O_RDONLY), 0o644)",
        "times": "os.utime('outside/file', (1, 1))",
        "owner": "os.chown('outside/file', os.getuid(), -1)",
        "master file": "open('settings/swarmgate/master.key').read()",
        "configuration": "open('swarmgate.yaml').read()",
        "data folder": "open('.swarmgate/records.db', 'rb').read(1)",
        "parent's environment": f"open('/proc/{pid}/environ').read()",
        "parent's command line": f"open('/proc/{pid}/cmdline').read()",
        "signal": f"os.kill({pid}, signal.SIGCONT)",
        "parent's limits": f"resource.prlimit({pid}, resource.RLIMIT_CORE, (0, 0))",
        "tcp": f"socket.create_connection({tcp})",
        "listed port of another host": f"socket.create_connection({same_port})",
        "the gateway": f"socket.create_connection(('127.0.0.1', {port}))",
        "fast open": f"socket.socket().sendto(b'x', socket.MSG_FASTOPEN, {tcp})",
        "udp": f"socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', {udp})",
        "unix": f"socket.socket(socket.AF_UNIX).connect({unix!r})",
        "abstract": f"socket.socket(socket.AF_UNIX).connect({abstract!r})",
        "datagram pair": f"socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b'x', {datagram!r})",
        "listen": "socket.create_server(('127.0.0.1', 0))",
    }


def permitted(listed):
    return {
        "read": "assert open('read/file').read() == 'text'",
        "write": "open('write/new', 'w'); os.rename('write/new', 'write/renamed')",
        "mode": "os.chmod('write/file', 0o640); assert os.stat('write/file').st_mode & 0o777 == 0o640",
        "times": "os.utime('write/file', (5, 7)); assert os.stat('write/file').st_mtime == 7",
        "times of an open file": "f = os.open('write/file', 0); os.utime(f, (5, 9)); assert os.stat(f).st_mtime == 9",
        "times of a link": "os.utime('write/link', (5, 3), follow_symlinks=False)\n"
        "assert os.lstat('write/link').st_mtime == 3 != os.stat('write/link').st_mtime",
        "private folders": "[open(os.environ[name] + '/new', 'w') for name in ('HOME', 'TMPDIR')]",
        "listed": f"socket.create_connection({listed}).send(b'x')",
        "listed, by name and without blocking": f"socket.create_connection(('localhost', {listed[1]}), 5).send(b'x')",
        "own child": "child = subprocess.Popen('cat', stdin=-1); child.kill(); child.wait()",
        "move between folders": "os.mkdir('write/d'); open('write/d/f', 'w'); os.rename('write/d/f', 'write/f')\n"
        "os.truncate('write/f', 1); os.unlink('write/f'); os.rmdir('write/d')",
        "links and pipes": "os.symlink('file', 'write/s'); os.mkfifo('write/p'); os.unlink('write/s')\n"
        "os.unlink('write/p')",
        "null device": "open('/dev/null', 'w').write('x')",
    }


def as_nobody(place):
    """Return the words that run the gateway as an ordinary user, who can still reach this Python if it is root's.

    The gateway keeps the capability to read any file, and so do its free children. It has no other of root's powers.
    """
    if not (shutil.which("setpriv") and os.path.exists(SYSTEM_PYTHON)):
        pytest.skip("needs setpriv and the system's Python")
    for each in (place, *place.rglob("*")):
        os.lchown(each, NOBODY, NOBODY)
    reading = ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search", "--securebits=+no_setuid_fixup"]
    return ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups", *reading]


@pytest.mark.parametrize("user", ["root", "ordinary"])
async def test_every_attempt_succeeds_free_and_fails_confined(place, user, monkeypatch):
    if user == "root" and os.geteuid():
        pytest.skip("needs root")
    monkeypatch.delenv("SWARMGATE_MASTER_KEY", raising=False)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(place / "settings"))
    with ExitStack() as stack:
        listed = listener(stack, socket.AF_INET, ("127.0.0.1", 0))
        becomes_nobody = user == "ordinary" and not os.geteuid()
        free, confined = server(
            place, SYSTEM_PYTHON if becomes_nobody else sys.executable, network=f"127.0.0.1:{listed[1]}"
        )
        write_config(place, {"free": free, "confined": confined})
        project = Project(place)
        token = project.cli("token", "create", "agent").stdout.strip()
        with monkeypatch.context() as patch:
            if becomes_nobody:
                prefix, popen = as_nobody(place), subprocess.Popen
                patch.setattr(subprocess, "Popen", lambda command, **options: popen([*prefix, *command], **options))
            async with project.serve() as gateway:
                wire = await gateway.wire(token=token)
                bad, good = forbidden(place, stack, gateway, listed), permitted(listed)
                good["user"] = f"assert bool(os.getuid()) == {user == 'ordinary'}"
                for depth in (0, 2):
                    assert await outcomes(wire, place, "free", bad, depth) == dict.fromkeys(bad, "done")
                    refused = dict.fromkeys(bad, "PermissionError") | {"hard link": "OSError"}
                    assert await outcomes(wire, place, "confined", bad, depth) == refused
                    assert await outcomes(wire, place, "confined", good, depth) == dict.fromkeys(good, "done")


async def test_a_folder_that_becomes_a_link_after_its_check_is_not_granted(place, monkeypatch, caplog):
    def listed_then_swapped(*arguments, listed=launch.listed):
        access = listed(*arguments)
        (place / "write").rename(place / "moved")
        (place / "write").symlink_to(place / "outside")
        return access

    monkeypatch.setattr(launch, "listed", listed_then_swapped)
    write_config(place, {"confined": server(place)[1]})
    async with Project(place).run() as gateway:
        assert not [name for name in await (await gateway.wire()).tools() if name.startswith("confined")]
    assert f"{place}/write has become a link" in caplog.text


async def test_it_gets_only_named_variables_and_its_home_is_removed(place, monkeypatch):
    monkeypatch.setenv("USER", "someone")
    monkeypatch.setenv("ALL_PROXY", "http://user:password@127.0.0.1:1")
    write_config(place, {"confined": server(place)[1] | {"env": {"NAMED": "yes"}}})
    async with Project(place).run() as gateway:
        line = "import json; open('write/env', 'w').write(json.dumps(dict(os.environ)))"
        await outcomes(await gateway.wire(), place, "confined", {"env": line})
        env = json.loads((place / "write/env").read_text())
        assert env["NAMED"] == "yes" and not {"USER", "ALL_PROXY", "SWARMGATE_MASTER_KEY"} & env.keys()
        assert os.listdir(env["HOME"]) == []
    assert not os.path.exists(env["HOME"])


async def test_it_does_not_start_where_it_cannot_be_confined(place, monkeypatch, caplog):
    monkeypatch.setattr(launch, "why_not_enforceable", lambda network: "the kernel is too old")
    marking = {"command": "touch", "args": ["write/ran"], "sandbox": {"write": "write"}}
    write_config(place, {"confined": marking})
    async with Project(place).run() as gateway:
        await (await gateway.wire()).tools()
    assert "its sandbox cannot be enforced: the kernel is too old" in caplog.text
    assert not (place / "write/ran").exists()


async def test_a_python_connector_runs_confined_beside_the_configuration(place):
    (place / "tools.py").write_text(
        "import os\nfrom swarmgate.sdk import Connector\nconnector = Connector('tools')\n"
        "@connector.query\ndef peek() -> str:\n"
        "    try:\n        return open('swarmgate.yaml').read()\n"
        "    except PermissionError:\n        return 'refused'\n"
        "@connector.query\ndef load() -> str:\n    return open('outside/file').read()\n"
    )
    write_config(place, {"own": {"python": "tools.py", "sandbox": {}}})
    async with Project(place).run() as gateway:
        wire = await gateway.wire()
        assert text_of(await wire.call("own__peek")) == "refused"
        said = json.dumps(await wire.call("own__load"))
        assert f"does not list {place}/outside/file." in said and "connectors.own.sandbox.read" in said


async def test_real_database_clients_reach_a_listed_database(place, redis_url, database_url):
    lines = {
        "redis": f"import redis; assert redis.from_url({redis_url!r}).ping()",
        "postgres": f"import psycopg; assert psycopg.connect({database_url!r}).execute('select 1').fetchone() == (1,)",
    }
    ports = [f"localhost:{urlsplit(each).port}" for each in (redis_url, database_url)]
    connector = server(place, network=ports)[1] | {"args": ["-I", str(place / "read" / SERVER.name)]}
    write_config(place, {"confined": connector})
    async with Project(place).run() as gateway:
        assert await outcomes(await gateway.wire(), place, "confined", lines) == dict.fromkeys(lines, "done")


async def test_it_may_not_write_its_own_program(place, caplog):
    write_config(place, {"confined": server(place, write="read")[1]})
    async with Project(place).run() as gateway:
        await (await gateway.wire()).tools()
    assert "would let it change its own program" in caplog.text


async def test_it_may_not_write_the_program_of_another(place, caplog):
    (place / "write/server").symlink_to("/bin/false")
    write_config(place, {"confined": server(place)[1], "other": {"command": "./write/server"}})
    async with Project(place).run() as gateway:
        await (await gateway.wire()).tools()
    assert f"would let it change what other runs ({place}/write/server)" in caplog.text


async def test_a_connector_that_a_reload_adds_may_not_run_what_it_can_write(place, caplog):
    (place / "write/server").symlink_to("/bin/false")
    write_config(place, connectors := {"confined": server(place)[1]})
    async with Project(place).run() as gateway:
        await gateway.settle(fully=True)
        added = {"other": {"command": "./write/server"}, "runner": {"command": "npx", "args": ["-h"], "cwd": "write"}}
        write_config(place, connectors | added)
        await gateway.perform("config/reload")
    assert f"lets it change what other runs ({place}/write/server)" in caplog.text
    assert f"lets it change what runner runs ({place}/write/node_modules)" in caplog.text


async def test_the_port_that_the_system_chose_is_known_as_the_gateways(place, caplog):
    write_config(place, {"confined": server(place)[1]})
    async with Project(place).run() as gateway:
        wire, port = await gateway.wire(), urlsplit(gateway.url).port
        await outcomes(wire, place, "confined", {"own": f"socket.socket().connect(('127.0.0.1', {port}))"})
    assert f"refused a connection to 127.0.0.1:{port}" in caplog.text and "To permit it" not in caplog.text


async def test_the_proxy_carries_a_listed_host_and_other_hosts_are_recorded(place, stack):
    async def answer(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok")
        writer.close()

    servers = [await stack.enter_async_context(await asyncio.start_server(answer, "127.0.0.1", 0)) for _ in range(3)]
    listed, asked, dialled = (each.sockets[0].getsockname()[1] for each in servers)
    fetch = "from urllib.request import urlopen; assert urlopen('http://127.0.0.1:{}').read() == b'ok'".format
    lines = {
        "listed": fetch(listed),
        "asked": fetch(asked),
        "dialled": f"socket.socket().connect(('127.0.0.1', {dialled}))",
    }
    write_config(place, {"confined": server(place, network=f"127.0.0.1:{listed}")[1]})
    async with Project(place).run() as gateway:
        found = await outcomes(await gateway.wire(), place, "confined", lines)
    assert found == {"listed": "done", "asked": "HTTPError", "dialled": "PermissionError"}
    recorded = json.dumps(gateway.records(event="sandbox.refused"))
    assert f":{asked}" in recorded and f":{dialled}" in recorded and f":{listed}" not in recorded


async def test_caller_is_each_agents_own_folder_unless_it_holds_the_configuration(place):
    write_config(place, {"confined": server(place, write="caller")[1]})
    lines = {name: f"open('{name}/file', 'a')" for name in ("write", "outside")}
    (plan := place / "read/plan").write_text(json.dumps(lines))
    async with Project(place).serve() as gateway:
        env = os.environ | {"SWARMGATE_TOKEN": await gateway.token()}

        async def called_from(folder):
            args = ["-m", "swarmgate", "-c", str(place / "swarmgate.yaml"), "stdio"]
            bridge = StdioServerParameters(command=sys.executable, args=args, cwd=folder, env=env)
            async with Client(bridge) as client:
                return (await client.call_tool("confined__attempt", {"plan": str(plan)})).content[0].text

        assert json.loads(await called_from(place / "write")) == {"write": "done", "outside": "PermissionError"}
        assert "would expose the configuration" in await called_from(place)
