"""Sets up the process's log so that it never holds a secret, whichever library writes to it."""

import json
import logging
from collections.abc import Callable
from datetime import UTC, datetime


class _ScrubbingFormatter(logging.Formatter):
    """Formats a record as text or as JSON, with secrets hidden."""

    def __init__(self, scrub: Callable[[str], str], as_json: Callable[[], bool]) -> None:
        super().__init__("%(asctime)s %(levelname)-7s %(message)s", "%Y-%m-%d %H:%M:%S")
        self._scrub, self._as_json = scrub, as_json

    def format(self, record: logging.LogRecord) -> str:
        if not self._as_json():
            return self._scrub(super().format(record))
        texts = {"logger": record.name, "message": record.getMessage()}
        if record.exc_info:
            texts["exception"] = self.formatException(record.exc_info)
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        # Secrets are hidden before encoding, because JSON escapes would keep them from being found.
        scrubbed = {name: self._scrub(text) for name, text in texts.items()}
        return json.dumps({"time": time, "level": record.levelname.lower(), **scrubbed})


def log_to_stderr(
    scrub: Callable[[str], str], level: int = logging.INFO, as_json: Callable[[], bool] = lambda: False
) -> None:
    """Send all logging to stderr. `level` applies to the gateway; libraries log only warnings and errors."""
    handler = logging.StreamHandler()
    handler.setFormatter(_ScrubbingFormatter(scrub, as_json))
    logging.basicConfig(handlers=[handler], level=max(level, logging.WARNING), force=True)
    logging.getLogger("swarmgate").setLevel(level)
