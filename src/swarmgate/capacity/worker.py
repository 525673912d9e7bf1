"""A process for work that an agent's input could make long. A job that passes a limit ends it with a signal.

The gateway holds a `Worker`, and the module that it names calls `serve`. A job is one line of JSON, with the seconds
of processor time that it may take and the arguments for the module's function. The answer is one line of JSON.
"""

import json
import os
import resource
import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from swarmgate.children import Child, inherited_environment
from swarmgate.protocol.jsonrpc import encode

# A job that waits for a disk uses no processor time. So it also has a limit in real time, this many times as long.
_WAITING = 10
_LEAST_WAIT = 10.0  # Even with a small limit, a job may have to wait this many seconds for a core.


class Worker:
    """A process that serves one caller at a time. It starts at the first job, and again after one has ended it."""

    def __init__(self, module: str) -> None:
        self._module = module
        self._child: Child | None = None

    async def run(self, jobs: Sequence[Sequence[object]], seconds: float) -> list[Any]:
        """Return each job's answer, or None for one that passed the limit of time or memory."""
        answers: list[Any] = []
        try:
            while len(answers) < len(jobs):
                answers += await self._until_it_ends(jobs[len(answers) :], seconds)
        except BaseException:
            if self._child:  # It may still be working, and its answer must not be taken for the next job's.
                self._child.kill()
                self._child.stdin.close()
                self._child = None
            raise
        return answers

    async def _until_it_ends(self, jobs: Sequence[Sequence[object]], seconds: float) -> list[Any]:
        if self._child and self._child.stdout.at_eof():
            await self.close()
        if self._child is None:
            command = ("-P", "-m", self._module)
            self._child = await Child.start(sys.executable, command, inherited_environment(), Path("/"))
        child = self._child
        child.stdin.write(b"".join(encode((seconds, *job)) + b"\n" for job in jobs))
        answers: list[Any] = []
        for _ in jobs:
            if not (line := await child.stdout.readline()):
                if "signal" not in (ending := await child.exited()):
                    raise RuntimeError(f"The process {self._module} {ending}.")
                return [*answers, None]
            answers.append(json.loads(line))
        return answers

    async def close(self) -> None:
        child, self._child = self._child, None
        if child:
            await child.stop()


def serve(work: Callable[..., object], memory: int) -> None:
    """Answer jobs until the input ends, in at most `memory` bytes. `work` must not return None."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A core file would hold the arguments.
    if sys.platform == "linux":  # Other systems do not enforce this limit.
        resource.setrlimit(resource.RLIMIT_DATA, (memory, memory))
    try:
        for line in sys.stdin.buffer:
            seconds, *job = json.loads(line)
            signal.setitimer(signal.ITIMER_PROF, seconds)
            signal.setitimer(signal.ITIMER_REAL, max(seconds * _WAITING, _LEAST_WAIT))
            answer = work(*job)
            signal.setitimer(signal.ITIMER_PROF, 0)
            signal.setitimer(signal.ITIMER_REAL, 0)
            print(json.dumps(answer), flush=True)
    except (MemoryError, RecursionError):
        os.abort()
