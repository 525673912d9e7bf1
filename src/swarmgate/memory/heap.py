"""Returns freed memory to the system.

Large replies leave holes in the C heap, which glibc keeps. Without this, the gateway's resident size creeps up under
such traffic even while the memory in use stays level.
"""

from ctypes import CDLL

import psutil

_GROWTH = 4 * 1024**2  # The heap is trimmed while the process is this many bytes larger than at its start.
_M_ARENA_MAX = -8  # This is the option's number in glibc's malloc.h.


def use_one_heap() -> None:
    """Have all threads allocate from the main heap. Call this before any thread starts.

    Otherwise glibc gives each thread a heap of its own, and trimming leaves the free end of those alone. After large
    replies that is many megabytes for each. Python's threads take turns anyway, so they seldom wait for the one heap.
    """
    _call_glibc("mallopt", _M_ARENA_MAX, 1)


def _call_glibc(name: str, *arguments: int) -> None:
    """Other C libraries lack these calls, and then nothing is done."""
    if function := getattr(CDLL(None), name, None):
        function(*arguments)


class Heap:
    def __init__(self) -> None:
        self._process = psutil.Process()
        self._first_size = self._process.memory_info().rss

    def trim_if_grown(self) -> None:
        """This blocks for some milliseconds, without the interpreter's lock.

        Freeing does not change the resident size. So a process that has not grown since the last trim may still have
        much to return, if that trim came in the middle of a burst.
        """
        if self._process.memory_info().rss > self._first_size + _GROWTH:
            _call_glibc("malloc_trim", 0)
