"""Reads and follows the log that a gateway keeps in its data folder."""

import json
import os
import re
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

_TEXT_ENTRY = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d [A-Z]+ +(.*)")
_POLL_INTERVAL = 0.1


class LogReader:
    """Gives the log's lines, or those about one connector. It reads on when the log is moved aside for a new one."""

    def __init__(self, path: Path, connector: str | None) -> None:
        self._path = path
        self._about = re.compile(rf"(?i)(connector )?{re.escape(connector)}[: ]") if connector else None
        self._in_wanted_entry = False
        self._file: BinaryIO | None = None
        self._unfinished = b""

    def last(self, count: int) -> list[str]:
        with suppress(FileNotFoundError):
            self._file = open(f"{self._path}.old", "rb")  # noqa: SIM115
        return list(deque(self._new_lines(), count))

    def follow(self) -> Iterator[str]:
        while True:
            yield from self._new_lines()
            time.sleep(_POLL_INTERVAL)

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _new_lines(self) -> Iterator[str]:
        is_replaced = False
        with suppress(FileNotFoundError):
            now = self._path.stat()
            is_replaced = not (self._file and os.path.samestat(os.fstat(self._file.fileno()), now))
        yield from self._rest()
        if is_replaced:
            with suppress(FileNotFoundError):
                newer = self._path.open("rb")
                self.close()
                self._file, self._unfinished = newer, b""
            yield from self._rest()

    def _rest(self) -> Iterator[str]:
        for piece in self._file or ():
            self._unfinished += piece
            if piece.endswith(b"\n"):
                line, self._unfinished = self._unfinished[:-1].decode(errors="replace"), b""
                if self._is_wanted(line):
                    yield line

    def _is_wanted(self, line: str) -> bool:
        """A line that begins no entry, such as one of a traceback, goes with the entry before it."""
        if self._about is None:
            return True
        if (message := _message(line)) is not None:
            self._in_wanted_entry = bool(self._about.match(message))
        return self._in_wanted_entry


def _message(line: str) -> str | None:
    if line.startswith('{"time"'):
        with suppress(ValueError, KeyError, RecursionError):
            return str(json.loads(line)["message"])
    return entry[1] if (entry := _TEXT_ENTRY.match(line)) else None
