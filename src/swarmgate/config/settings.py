"""The configuration that is in force, and the one way in which the parts of a gateway learn of a new one."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import cast

from swarmgate.config.limits import Limits
from swarmgate.config.models import Config


class Settings:
    """Holds the current `Config`. A `Config` never changes: a reload, an override or a deploy replaces it.

    A part that works something out from the configuration subscribes, and is given each new one. A part that only reads
    limits keeps `limits` instead, which is a view that always shows the current configuration's.
    """

    def __init__(self, config: Config) -> None:
        self.current = config
        self.limits = cast(Limits, SimpleNamespace())
        self._subscribers: list[Callable[[Config], None]] = []
        self.subscribe(lambda config: vars(self.limits).update(config.limits))

    def subscribe(self, configure: Callable[[Config], None]) -> None:
        """Call `configure` now, and again with each new configuration, in the order of subscription."""
        configure(self.current)
        self._subscribers.append(configure)

    def replace(self, config: Config) -> None:
        """Put a configuration in force. Nothing is awaited here, so no call sees half of the change."""
        self.current = config
        for configure in self._subscribers:
            configure(config)
