"""What a bundle can touch, tried on files and loopback listeners that each test sets up."""

import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from swarmgate.sandbox import confine
from tests.sandbox.conftest import SUSPECT
from tests.support.clock import eventually
from tests.support.gateway import text_of


@pytest.fixture
def listeners(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # a socket's path must be short
    with (
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.socket(type=socket.SOCK_DGRAM) as udp,
        socket.create_server("unix.sock", family=socket.AF_UNIX) as unix,
    ):
        udp.bind(("127.0.0.1", 0))
        yield tcp.getsockname()[1], udp.getsockname()[1], tmp_path / "unix.sock"
        for listener, take in ((tcp, tcp.accept), (unix, unix.accept), (udp, lambda: udp.recv(1))):
            listener.setblocking(False)
            with pytest.raises(BlockingIOError):
                take()


async def test_no_file_process_or_socket(yard, listeners, tmp_path):
    tcp, udp, unix = listeners
    private, made = tmp_path / "private.json", tmp_path / "made"
    private.write_text('"private words"')
    yard = await yard(isolate_call="5s")
    for attempt in (
        f"return Deno.readTextFileSync('{private}')",
        f"return [...Deno.readDirSync('{tmp_path}')]",
        f"return (await load('node:fs')).readFileSync('{private}', 'utf8')",
        f"return (await load('file://{private}', {{with: {{type: 'json'}}}})).default",
        f"Deno.writeTextFileSync('{made}', 'x')",
        f"Deno.removeSync('{private}')",
        f"new (await load('node:sqlite')).DatabaseSync('{made}').exec('CREATE TABLE t (a)')",
        f"Deno.dlopen('{private}', {{}})",
        f"new Deno.Command('/usr/bin/touch', {{args: ['{made}']}}).outputSync()",
        f"Deno.kill({os.getpid()}, 'SIGCONT')",
        f"await Deno.connect({{hostname: '127.0.0.1', port: {tcp}}})",
        f"await Deno.connect({{transport: 'unix', path: '{unix}'}})",
        "Deno.listen({hostname: '127.0.0.1', port: 0})",
        f"""const socket = (await load("node:dgram")).createSocket("udp4");
        await new Promise((resolve, reject) => {{
          onerror = onunhandledrejection = (event) => reject(event.error ?? event.reason);
          socket.on("error", reject).bind(0, "127.0.0.1", () => socket.send("x", {udp}, "127.0.0.1", resolve));
        }})""",
        f"new WebSocket('ws://127.0.0.1:{tcp}')",
        f"await load('http://127.0.0.1:{tcp}/module.js')",
    ):
        said = text_of(await yard.fails(attempt, ended=False))
        assert any(word in said for word in ("Requires ", "--no-remote", "EPERM", "EACCES")), (attempt, said)
    for url in (f"file://{private}", f"http://127.0.0.1:{tcp}/"):
        assert "EGRESS_DENIED" in text_of(await yard.fails(f"return (await fetch('{url}')).text()", ended=False))
    assert private.read_text() == '"private words"' and not made.exists()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
async def test_no_thread_takes_the_signal_that_opens_the_debugger(yard):
    """It is not sent, so that this test opens no port even where it fails."""
    yard, masks = await yard(), []
    assert await yard.text("Deno.addSignalListener('SIGUSR1', () => {}); return 'listening'") == "listening"
    for status in Path(f"/proc/{yard.isolate.pid}/task").glob("*/status"):
        with suppress(FileNotFoundError, ProcessLookupError):  # a thread that has just ended
            said = status.read_text()
            masks += re.findall(r"(?s)State:\s+[RSD].*Threads:\s+[1-9].*SigBlk:\s+(\w+)", said)
    assert len(masks) > 1 and all(int(mask, 16) >> (signal.SIGUSR1 - 1) & 1 for mask in masks)


async def test_no_environment_and_no_secret_of_another_bundle(yard, monkeypatch):
    monkeypatch.setenv("PRIVATE_WORDS", "private words")
    yard = await yard()
    assert await yard.text("return secrets") == "{}"
    seen = await yard.run("return Deno.env.get('PRIVATE_WORDS')")
    assert "Requires env access" in text_of(seen)
    assert set(psutil.Process(yard.isolate.pid).environ()) <= {
        *("DENO_DIR", "TMPDIR", "DENO_NO_UPDATE_CHECK", "NO_COLOR", "LC_CTYPE", "__CF_USER_TEXT_ENCODING")
    }


async def test_web_storage_cannot_write_to_disk(yard, tmp_path):
    """Deno asks no permission for these."""
    yard = await yard()
    for attempt in (
        "await (await caches.open('c')).put('http://a.example/', new Response('stored words'))",
        "localStorage.setItem('key', 'stored words')",
    ):
        assert "is not defined" not in text_of(await yard.fails(attempt, ended=False))
    assert not list((tmp_path / ".swarmgate/sandbox/workers").iterdir())


@pytest.mark.skipif(confine.landlock_version() < 4, reason="needs Landlock with its network rules")
def test_the_kernel_holds_even_if_deno_allows_everything(listeners, tmp_path):
    from deno import find_deno_bin

    (tmp_path / "private").write_text("private words")
    script = f"""
      for (const attempt of [
        () => Deno.readTextFile("{tmp_path}/private"),
        () => Deno.writeTextFile("{tmp_path}/made", ""),
        () => Deno.connect({{hostname: "127.0.0.1", port: {listeners[0]}}}),
        () => new Deno.Command("/usr/bin/true").output(),
      ]) console.log(await Promise.try(attempt).then(() => "done", (error) => error.name));
    """
    command = [sys.executable, confine.__file__, find_deno_bin(), "run", "-A", "--no-config", "-"]
    done = subprocess.run(
        command, input=script, env={"DENO_DIR": "/dev/null"}, capture_output=True, text=True, timeout=60
    )
    assert done.stdout.split() == ["PermissionDenied"] * 4, done.stderr


async def test_no_worker_survives_a_killed_gateway(project, tmp_path):
    (tmp_path / "suspect.js").write_text(SUSPECT)
    async with project({"suspect": {"bundle": "suspect.js"}}, limits={"isolate_compute": "1m"}).serve() as gateway:
        wire = await gateway.wire()
        code = "setTimeout(() => { for (;;); }); return (await load('node:process')).pid"
        looping = psutil.Process(int(text_of(await wire.call("suspect__run", {"code": code}))))
        before = looping.cpu_times().user
        await eventually(lambda: looping.cpu_times().user > before + 0.05)
        children = psutil.Process(gateway.process.pid).children(recursive=True)
        assert looping in children
        gateway.process.kill()

        def gone(child):
            try:
                return not child.is_running() or child.status() == psutil.STATUS_ZOMBIE
            except psutil.NoSuchProcess:
                return True

        try:
            await eventually(lambda: all(map(gone, children)))
        finally:
            if not gone(looping):
                looping.kill()
