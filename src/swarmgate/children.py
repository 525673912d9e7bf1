"""Starts and stops child processes, which never outlive the gateway. All their POSIX details are in this module."""

import asyncio
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

_INHERITED = frozenset(
    {"PATH", "HOME", "USER", "LOGNAME", "LANG", "LANGUAGE", "TZ", "TMPDIR", "TEMP", "TMP"}
    | {"HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"}
    | {"SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"}
)
_GRACE = 1.0  # A child gets this many seconds to exit after its input ends, and again after SIGTERM.

# A gateway that is killed cannot end its children. This process is told their groups, and kills those that are
# left when its input ends, which happens however the gateway dies.
_REAPER = """
import os, signal, sys
groups = set()
for line in sys.stdin:
    (groups.add if line[0] == "+" else groups.discard)(int(line[1:]))
for group in groups:
    try:
        os.killpg(group, signal.SIGKILL)
    except OSError:
        pass
"""


class CannotStart(Exception):
    """A program could not be started. The message is a clause that follows the name of what was to start."""


class _Reaper:
    """Runs the `_REAPER` script while there are children, and tells it their process groups."""

    def __init__(self) -> None:
        self._groups: set[int] = set()
        self._process: subprocess.Popen[bytes] | None = None

    def add(self, group: int) -> None:
        self._groups.add(group)
        if self._process and self._process.poll() is None:
            self._tell(f"+{group}\n")
            return
        command = [sys.executable, "-I", "-S", "-c", _REAPER]
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, bufsize=0, env={}, start_new_session=True
        )
        self._tell("".join(f"+{each}\n" for each in self._groups))

    def remove(self, group: int) -> None:
        self._groups.discard(group)
        self._tell(f"-{group}\n")
        if not self._groups and self._process:
            self._process.communicate()
            self._process = None

    def _tell(self, lines: str) -> None:
        if self._process and self._process.stdin:
            with suppress(BrokenPipeError):
                self._process.stdin.write(lines.encode())


_reaper = _Reaper()


def inherited_environment() -> dict[str, str]:
    """Return those of the gateway's environment variables that every child gets."""
    return {name: value for name, value in os.environ.items() if name.upper() in _INHERITED or name.startswith("LC_")}


def find_program(command: str, env: Mapping[str, str], folder: Path) -> str:
    """Return the path of the executable file that a command names. Raises `CannotStart`."""
    wanted = str(folder / os.path.expanduser(command)) if "/" in command else command
    program = shutil.which(wanted, path=env.get("PATH"))
    if program is None:
        advice = "put its arguments under args" if " " in command else "install it, or give its full path"
        where = "is not an executable file" if "/" in command else "is not on PATH"
        raise CannotStart(f"cannot start, as the command {command!r} {where}; {advice}")
    return program


class Child:
    """A process with pipes, in a process group of its own so that a wrapper's children end with it."""

    def __init__(self, process: asyncio.subprocess.Process) -> None:
        assert process.stdin and process.stdout and process.stderr
        self._process = process
        self._ended = False
        self.pid = process.pid
        self.stdin, self.stdout, self.stderr = process.stdin, process.stdout, process.stderr
        _reaper.add(self.pid)

    @classmethod
    async def start(
        cls, command: str, args: Sequence[str], env: Mapping[str, str], folder: Path, pass_fds: Sequence[int] = ()
    ) -> "Child":
        program = find_program(command, env, folder)
        pipe = asyncio.subprocess.PIPE
        try:
            process = await asyncio.create_subprocess_exec(
                program,
                *args,
                stdin=pipe,
                stdout=pipe,
                stderr=pipe,
                env=env,
                cwd=folder,
                start_new_session=True,
                pass_fds=pass_fds,
            )
        except (OSError, ValueError) as error:
            raise CannotStart(f"cannot start {command!r}: {error}") from None
        return cls(process)

    async def exited(self) -> str:
        """Wait for the process to end, and return a clause that says how it ended."""
        status = await self._process.wait()
        return f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"

    async def stop(self) -> None:
        """End the process by closing its input, then with SIGTERM, and lastly with SIGKILL."""
        try:
            self.stdin.close()
            if not await self._exits_soon():
                self._signal(signal.SIGTERM)
                await self._exits_soon()
        finally:
            self.kill()
        await self._exits_soon()

    def kill(self) -> None:
        """Kill the whole process group now. It is safe to call this twice."""
        if not self._ended:
            self._signal(signal.SIGKILL)
            self._ended = True
            _reaper.remove(self.pid)

    def _signal(self, number: int) -> None:
        if not self._ended:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, number)

    async def _exits_soon(self) -> bool:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._process.wait(), _GRACE)
        return self._process.returncode is not None
