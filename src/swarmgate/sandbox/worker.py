"""One Deno process with no permissions."""

import sys
from pathlib import Path

from deno import find_deno_bin

from swarmgate.children import Child
from swarmgate.config.limits import Limits
from swarmgate.protocol.jsonrpc import Json
from swarmgate.sandbox.frames import frame, read_frame

_HERE = Path(__file__).parent
_FLAGS = ("run", "--no-prompt", "--no-config", "--no-lock", "--no-remote", "--no-npm", "--no-code-cache")
_HEAD_ROOM = 64 * 1024  # for a frame's own fields


class Worker:
    def __init__(self, child: Child, limits: Limits) -> None:
        self.child = child
        self.engine = ""  # the V8 version, flags and architecture, which a code cache must match
        self._limits = limits

    @classmethod
    async def start(cls, folder: Path, limits: Limits) -> "Worker":
        """Returns once it is ready for a bundle."""
        v8 = f"--v8-flags=--max-old-space-size={limits.isolate_heap >> 20}"
        deno = [find_deno_bin(), *_FLAGS, v8, str(_HERE / "worker.js")]
        env = {"DENO_DIR": str(folder), "DENO_NO_UPDATE_CHECK": "1", "NO_COLOR": "1"}
        child = await Child.start(sys.executable, ["-I", "-S", str(_HERE / "confine.py"), *deno], env, folder)
        worker = cls(child, limits)
        try:
            ready, _ = await worker.receive()
        except BaseException:
            child.kill()
            raise
        worker.engine = f"{ready['engine']} {v8}"
        return worker

    def send(self, head: Json, payload: bytes = b"") -> None:
        if not self.child.stdin.is_closing():
            self.child.stdin.write(frame(head, payload))

    async def receive(self) -> tuple[Json, bytes]:
        return await read_frame(self.child.stdout, self._limits.response_size + _HEAD_ROOM, self._limits.json_depth)
