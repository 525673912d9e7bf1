"""The processes of one run. What is measured has one core; the upstream and the load share the other."""

import base64
import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path

import psutil

from swarmgate.auth.master_key import MasterKey
from tests.support.ports import free_port

_CORES = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else [None]
MEASURED_CORE, LOAD_CORE = _CORES[0], _CORES[-1]
RAISED_BUDGET = {"requests": 100_000_000}  # Calls are still counted against it.


def pin(core):
    if core is not None:
        os.sched_setaffinity(0, {core})


@dataclass
class Server:
    process: psutil.Popen
    port: int
    ready_after: float
    token: str = ""
    folder: Path | None = None

    def cpu(self):
        times = self.process.cpu_times()
        return times.user + times.system

    def megabytes(self):
        return self.process.memory_info().rss / 2**20

    def stop(self):
        self.process.terminate()
        self.process.wait(60)


class Rig:
    def __init__(self, folder, seconds, rounds, only, against=None):
        self.folder, self.seconds, self.rounds, self.only = folder, seconds, rounds, only
        self.against = against  # The earlier commit that the suite `release` compares with.
        self.env = os.environ | {"SWARMGATE_MASTER_KEY": base64.b64encode(os.urandom(32)).decode()}
        self.python = sys.executable  # It runs the gateway and its commands.
        self._processes = []

    def start(self, arguments, port, core, ready_path=None, program=sys.executable, env=None):
        """Run a program with these arguments, until it accepts a connection or answers 200 at `ready_path`."""
        log = self.folder / f"{port}.log"
        began = time.perf_counter()
        with log.open("w") as output:
            process = psutil.Popen(
                [program, *map(str, arguments)],
                env=self.env | (env or {}),
                stdout=output,
                stderr=output,
                preexec_fn=lambda: pin(core),
            )
        self._processes.append(process)
        while not _answers(port, ready_path):
            if process.poll() is not None or time.perf_counter() - began > 120:
                raise SystemExit(f"{arguments} did not start:\n{log.read_text()}")
            time.sleep(0.01)
        return Server(process, port, time.perf_counter() - began)

    @property
    def master_key(self):
        return MasterKey(base64.b64decode(self.env["SWARMGATE_MASTER_KEY"]))

    def upstream(self, tools=0):
        port = free_port()
        return self.start(["-m", "bench.upstream", port, tools], port, LOAD_CORE)

    def gateway(self, connectors, **settings):
        """`swarmgate serve` with every default protection, on a data folder that holds one token."""
        port = free_port()
        folder = self.folder / f"gateway-{port}"
        folder.mkdir()
        config = {"listen": f"127.0.0.1:{port}", "connectors": connectors, "budget": RAISED_BUDGET, **settings}
        (folder / "swarmgate.yaml").write_text(json.dumps(config))
        token = self.cli(folder, "token", "create", "bench").strip()
        self.cli(folder, "secret", "set", "upstream", input=os.urandom(20).hex())
        return self.serve(folder, port, token)

    def serve(self, folder, port, token):
        arguments = ["-m", "swarmgate", "-c", folder / "swarmgate.yaml", "serve"]
        server = self.start(arguments, port, MEASURED_CORE, "/readyz", self.python)
        server.token, server.folder = token, folder
        return server

    def cli(self, folder, *arguments, input=""):
        command = [self.python, "-m", "swarmgate", *map(str, arguments)]
        done = subprocess.run(command, cwd=folder, env=self.env, input=input, capture_output=True, text=True)
        if done.returncode:
            raise SystemExit(f"{arguments} failed:\n{done.stdout}{done.stderr}")
        return done.stdout

    def close(self):
        for process in reversed(self._processes):
            if process.poll() is None:
                process.kill()
                process.wait()


def _answers(port, path):
    connection = HTTPConnection("127.0.0.1", port, timeout=30)
    try:
        connection.connect()
        if path:
            connection.request("GET", path)
        return not path or connection.getresponse().status == 200
    except OSError:
        return False
    finally:
        connection.close()


def print_table(title, columns, rows):
    print(f"\n### {title}\n")
    for cells in (columns, ["---"] * len(columns), *rows):
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)
