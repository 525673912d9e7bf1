"""Memory that a burst has freed goes back to the system."""

import platform
import subprocess
import sys

import pytest

# It runs in a process of its own, whose heap no other test has used.
BURST = """
import psutil
from swarmgate.memory.heap import Heap

heap, process = Heap(), psutil.Process()
blocks = [b"x" * 65_536 for _ in range(1024)]
heap.trim_if_grown()
during = process.memory_info().rss
blocks = blocks[15::16]  # Those that stay keep the C library from shrinking the heap at its end.
heap.trim_if_grown()
print((during - process.memory_info().rss) // 2**20)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Only glibc's heap is trimmed.")
def test_a_burst_is_returned_even_if_the_last_trim_came_in_the_middle_of_it():
    returned = subprocess.run([sys.executable, "-c", BURST], capture_output=True, text=True, check=True).stdout
    assert int(returned) >= 50  # The burst freed 60 MB.
