"""Run as a script: puts the operating system's limits on this process, then becomes the program in its arguments."""

import os
import resource
import sys

_DATA = 1 << 30  # a limit on address space would keep V8 from starting

if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_DATA, (_DATA, _DATA))
    os.execv(sys.argv[1], sys.argv[1:])
