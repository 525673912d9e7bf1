"""The log, which never holds a secret, whoever writes to it."""

import logging
from collections.abc import Callable


class _Scrubbing(logging.Formatter):
    def __init__(self, scrub: Callable[[str], str]) -> None:
        super().__init__("%(asctime)s %(levelname)-7s %(message)s", "%Y-%m-%d %H:%M:%S")
        self._scrub = scrub

    def format(self, record: logging.LogRecord) -> str:
        return self._scrub(super().format(record))


def log_to_stderr(scrub: Callable[[str], str], level: int = logging.INFO) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Scrubbing(scrub))
    logging.basicConfig(handlers=[handler], level=max(level, logging.WARNING), force=True)
    logging.getLogger("swarmgate").setLevel(level)
