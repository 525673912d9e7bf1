"""Returns freed memory to the system.

Large replies leave holes in the C heap, which glibc keeps. Without this, the gateway's resident size creeps up under
such traffic even while the memory in use stays level.
"""

import psutil

_GROWTH = 4 * 1024**2  # The heap is trimmed while the process is this many bytes larger than at its start.


class Heap:
    def __init__(self) -> None:
        self._process = psutil.Process()
        self._first_size = self._process.memory_info().rss

    def trim_if_grown(self) -> None:
        """This blocks for some milliseconds, without the interpreter's lock. Only glibc has the call.

        Freeing does not change the resident size. So a process that has not grown since the last trim may still have
        much to return, if that trim came in the middle of a burst.
        """
        if self._process.memory_info().rss > self._first_size + _GROWTH:
            from ctypes import CDLL

            if trim := getattr(CDLL(None), "malloc_trim", None):
                trim(0)
