"""Loopback ports that stay a test's own while nothing listens on them.

A port from `bind(0)` returns to the system when it is closed, and a test in another process may be given it next. So
these lie below the system's range, and each is claimed by a lock that ends with the process.
"""

import fcntl
import os
import random
import socket
import tempfile
from contextlib import suppress

_FIRST, _PAST = 20_000, 32_768
_claims = os.open(f"{tempfile.gettempdir()}/swarmgate-ports-{os.getuid()}", os.O_CREAT | os.O_WRONLY, 0o600)
_untried = iter(random.Random().sample(range(_FIRST, _PAST), _PAST - _FIRST))


def claim(port):
    """Whether this process now has the port, which no other has claimed or listens on."""
    with suppress(OSError):
        fcntl.lockf(_claims, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, port)
        socket.create_server(("127.0.0.1", port)).close()
        return True
    return False


def free_port():
    return next(filter(claim, _untried))
