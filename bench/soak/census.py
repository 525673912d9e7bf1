"""Counts what a gateway holds. As a program, this is `swarmgate` with a signal on which it counts its own memory.

The counts need Linux and glibc. Taking them collects garbage, but does not trim the heap: that is the gateway's job.
"""

import _sqlite3
import asyncio
import ctypes
import gc
import json
import os
import signal
import sys
from collections import Counter, deque
from contextlib import suppress
from pathlib import Path

import psutil

_SIGNAL = signal.SIGURG
_FILE = "census.json"
_MB = 2**20
_THREAD_HEAP = 64 * _MB  # glibc starts the heap of each further thread at a multiple of this.


class _Mallinfo(ctypes.Structure):
    _fields_ = tuple(
        (name, ctypes.c_size_t)
        for name in ("arena", "ordblks", "smblks", "hblks", "hblkhd", "usmblks", "fsmblks", "uordblks", "free", "keep")
    )


class _Inside:
    """The part that runs in the gateway."""

    def __init__(self, file):
        self._file, self._from_start_up = file, []
        self._mallinfo, self._sqlite = ctypes.CDLL(None).mallinfo2, ctypes.CDLL(_sqlite3.__file__).sqlite3_memory_used
        self._mallinfo.restype, self._sqlite.restype = _Mallinfo, ctypes.c_int64

    def write(self):
        if not self._from_start_up:  # The gateway freezes these objects, which hides them from `gc.get_objects`.
            gc.unfreeze()
            gc.collect()
            self._from_start_up = _own(gc.get_objects())
            gc.freeze()
        gc.collect()
        heap, sqlite = self._mallinfo(), self._sqlite()
        figures = {
            "Python's memory blocks": sys.getallocatedblocks(),
            "C heap in use, KB": (heap.uordblks + heap.hblkhd - sqlite) / 1024,
            "SQLite's caches, MB": sqlite / _MB,
            "Tasks": len(asyncio.all_tasks()),
        }
        details = Counter(f"objects: {type(each).__module__}.{type(each).__qualname__}" for each in gc.get_objects())
        details.update(f"tasks: {task.get_coro().__qualname__}" for task in asyncio.all_tasks())
        for holder in (*self._from_start_up, *_own(gc.get_objects())):
            for name, value in _attributes(holder):
                if isinstance(value, dict | list | set | deque):
                    details[f"entries: {type(holder).__qualname__}.{name}"] += len(value)
        (draft := self._file.with_suffix(".draft")).write_text(json.dumps({"figures": figures, "details": details}))
        draft.rename(self._file)


def _own(objects):
    return [each for each in objects if str(type(each).__module__).startswith("swarmgate.") and not callable(each)]


def _attributes(holder):
    slots = ((name, getattr(holder, name, None)) for name in getattr(type(holder), "__slots__", ()))
    return [*getattr(holder, "__dict__", {}).items(), *slots]


def _descriptors(server):
    """Count by kind, without the connections that the soak's clients still hold open."""
    held = {each.laddr.port for each in psutil.Process().net_connections() if each.raddr[1:] == (server.port,)}
    sockets, kinds = {each.fd: each for each in server.process.net_connections("tcp")}, Counter()
    for link in Path(f"/proc/{server.process.pid}/fd").iterdir():
        if (socket := sockets.get(int(link.name))) is None:
            with suppress(FileNotFoundError):
                kinds[Path(os.readlink(link)).name.partition(":")[0]] += 1
        elif socket.laddr.port != server.port:
            kinds[f"other TCP, {socket.status}"] += 1
        elif not (socket.raddr and socket.raddr.port in held):
            kinds[f"inbound TCP, {socket.status}"] += 1
    return kinds


def _resident(process):
    """Resident KB by kind. Python keeps its small objects in anonymous memory outside the C heap."""
    kinds = Counter()
    for each in process.memory_maps(grouped=False):
        is_thread_heap = each.path == "[anon]" and int(each.addr.partition("-")[0], 16) % _THREAD_HEAP == 0
        kinds["threads' heaps" if is_thread_heap else each.path if each.path[0] == "[" else "files"] += each.rss // 1024
    return kinds


async def take(server):
    """The `figures` that are judged, and the `details` that show where a rise comes from."""
    process, descriptors, weights = server.process, _descriptors(server), []
    for child in process.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            weights.append(child.memory_info().rss / _MB)
    figures = {
        "The gateway's resident MB": server.megabytes(),
        "Its children's resident MB": sum(weights),
        "File descriptors": descriptors.total(),
        "Threads": process.num_threads(),
        "Child processes": len(weights),
    }
    resident = _resident(process)
    process.send_signal(_SIGNAL)
    async with asyncio.timeout(60):
        while not (file := server.folder / _FILE).exists():
            await asyncio.sleep(0.05)
    inside = json.loads(file.read_text())
    file.unlink()
    details = inside["details"] | {f"descriptors: {kind}": number for kind, number in descriptors.items()}
    details |= {f"resident KB: {kind}": number for kind, number in resident.items()}
    return {"figures": figures | inside["figures"], "details": details}


if __name__ == "__main__":
    from swarmgate.cli import main

    inside = _Inside(Path(sys.argv[sys.argv.index("-c") + 1]).with_name(_FILE))
    signal.signal(_SIGNAL, lambda *_: asyncio.get_running_loop().call_soon_threadsafe(inside.write))
    main()
