"""Memory that a burst has freed goes back to the system."""

import platform
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Only glibc's heap is trimmed.")

START = """
import psutil, threading
from swarmgate.memory.heap import Heap, use_one_heap

use_one_heap()
heap, megabytes = Heap(), lambda: psutil.Process().memory_info().rss // 2**20
"""
BURST = """
blocks = [b"x" * 65_536 for _ in range(1024)]
heap.trim_if_grown()
during = megabytes()
blocks = blocks[15::16]  # Those that stay keep the C library from shrinking the heap at its end.
heap.trim_if_grown()
print(during - megabytes())
"""
IN_A_THREAD = """
def work():
    for size in (30, 24):  # Once glibc has freed the first, it takes blocks of that size from a heap.
        block = b"x" * (size * 2**20)
        del block

before = megabytes()
(thread := threading.Thread(target=work)).start()
thread.join()
heap.trim_if_grown()
print(megabytes() - before)
"""


def printed_by(code):
    """It runs in a process of its own, whose heap no other test has used."""
    return int(subprocess.run([sys.executable, "-c", START + code], capture_output=True, check=True).stdout)


def test_a_burst_is_returned_even_if_the_last_trim_came_in_the_middle_of_it():
    assert printed_by(BURST) >= 50  # The burst freed 60 MB.


def test_what_a_thread_has_freed_is_returned():
    assert printed_by(IN_A_THREAD) < 8
