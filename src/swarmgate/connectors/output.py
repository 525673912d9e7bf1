"""Showing a connector's own words, such as its log or a long error. They are masked first, and cut afterwards."""

import asyncio
import re
from collections.abc import Callable

from swarmgate.masking.markers import cut_point

_LINE = 500  # At most this many characters of a line are shown.
_GATHER = 0.1  # A line waits this many seconds for those that follow it.
_GATHER_KEY = 5.0  # It waits this long while a private key has begun and not ended.
_BATCH = 64 * 1024
_CONTEXT = 16 * 1024
_PIECE = _CONTEXT // 4
_KEY_EDGE = re.compile(r"-----(?:(BEGIN)|END) [A-Z0-9 ]{0,40}PRIVATE KEY")


def cut(masked: str, most: int, ending: str = " [cut]") -> str:
    """Shorten a text that has been masked, without leaving half a marker."""
    return masked if len(masked) <= most else masked[: cut_point(masked, most)] + ending


class MaskedLog:
    """Takes the lines that a connector logs, and passes them to `show` masked.

    A line often cannot be judged alone: it may be the middle of a private key, a value under a name in YAML, or a
    table's row. So lines are gathered for a moment, and are then masked together with the ones before them. Memory
    is bounded, however much is written.
    """

    def __init__(self, mask: Callable[[str], str], show: Callable[[str], None], line_end: str = "\n") -> None:
        self._line_end = line_end
        self._mask = mask
        self._show = show
        self._waiting: list[str] = []
        self._waiting_size = 0
        self._within_key = False
        self._timer: asyncio.TimerHandle | None = None
        self._context = ""  # This holds the earlier lines as they were written.
        self._masked = ""  # This holds the same lines, masked.

    def add(self, line: str) -> None:
        self._waiting.append(line + self._line_end)
        self._waiting_size += len(line) + 1
        if edges := _KEY_EDGE.findall(line):
            self._within_key = bool(edges[-1])
            self._stop_timer()
        if self._waiting_size > _BATCH * (2 if self._within_key else 1):
            self.flush()
        elif self._timer is None:
            delay = _GATHER_KEY if self._within_key else _GATHER
            self._timer = asyncio.get_running_loop().call_later(delay, self.flush)

    def flush(self) -> None:
        """Show the lines that are waiting."""
        if not self._waiting:
            return
        self._stop_timer()
        text = "".join([self._context, *self._waiting])
        self._waiting, self._waiting_size, self._within_key = [], 0, False
        masked = self._mask(text)
        before, lines = self._masked.split(self._line_end)[:-1], masked.split(self._line_end)
        same = next((at for at, (old, new) in enumerate(zip(before, lines, strict=False)) if old != new), len(before))
        for line in _shown(lines[same:]):
            self._show(line)
        self._context, self._masked = (text, masked) if len(text) <= _CONTEXT else self._shorter(text, masked)

    def last(self, count: int) -> list[str]:
        """The latest lines, masked with all that is known by now."""
        self.flush()
        return _shown(self._masked.split(self._line_end))[-count:]

    def _shorter(self, text: str, masked: str) -> tuple[str, str]:
        """A shorter context, under which the end of the text is masked as it is now.

        Mostly the end alone will do. In a long table or key it also takes the piece that holds the heading, which is
        found by trying the pieces, the nearest first. If none will do, the text's first piece is the best guess.
        """
        end = _line_start(text, len(text) - _PIECE)
        count, lines = text.count("\n", end) + 1, masked.split("\n")
        for at in (*range(end, 0, -_PIECE // 2), 0):
            start = _line_start(text, at)
            context = text[start : min(_line_end(text, at + _PIECE), end)] + text[end:]
            shorter = self._mask(context)
            ending = shorter.split("\n")[-count:]
            if lines[-len(ending) :] == ending:
                break
        return context, shorter

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None


def _shown(lines: list[str]) -> list[str]:
    return [cut(line.rstrip(), _LINE, "") for line in lines if line.strip()]


def _line_start(text: str, at: int) -> int:
    return text.rfind("\n", 0, at) + 1


def _line_end(text: str, at: int) -> int:
    return text.find("\n", at) + 1 or len(text)
