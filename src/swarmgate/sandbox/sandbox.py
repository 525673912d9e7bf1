"""Where isolates come from."""

from collections.abc import Mapping
from pathlib import Path

from swarmgate.clock import Clock
from swarmgate.config.limits import Limits
from swarmgate.sandbox.bundle import Bundle
from swarmgate.sandbox.effects import Effects
from swarmgate.sandbox.isolate import Isolate
from swarmgate.sandbox.worker import Worker


class Sandbox:
    def __init__(self, folder: Path, cache_key: bytes, clock: Clock, limits: Limits) -> None:
        self._folder = folder
        self._cache_key = cache_key
        self._clock = clock
        self._limits = limits

    async def start(self, bundle: Bundle, secrets: Mapping[str, str], state: str | None, effects: Effects) -> Isolate:
        """Raises `SandboxFault`."""
        self._folder.mkdir(parents=True, exist_ok=True)
        isolate = Isolate(await Worker.start(self._folder, self._limits), effects, self._clock, self._limits)
        await isolate.boot(bundle, b"", secrets, state)
        return isolate

    async def close(self) -> None:
        """Isolates are closed by whoever started them."""
