"""The script that restricts its own process and then becomes the server.

It runs with an empty environment, so that nothing meant for the server, such as `LD_PRELOAD`, acts before the
restrictions do. Its one argument is a socket to the gateway. It reads its orders there, and sends back the seccomp
listener or the reason why it failed. Every confined start waits for it, so it imports very little.
"""

import ctypes
import marshal
import os
import signal
import socket
import struct
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_CAPABILITIES_V3 = 0x20080522
_CAP_DAC_OVERRIDE = 1 << 1
_PR_SET_NO_NEW_PRIVS = 38
_LANDLOCK_RESTRICT_SELF = 446
_SET_MODE_FILTER = 1
_NEW_LISTENER, _WAIT_KILLABLE = 1 << 3, 1 << 5


def _restrict_on_macos(orders: "dict[str, Any]") -> None:
    sys.path.append(orders["library"])
    import nono_py

    allowed = nono_py.CapabilitySet()
    for paths, mode in ((orders["read"], nono_py.AccessMode.READ), (orders["write"], nono_py.AccessMode.READ_WRITE)):
        for path in paths:
            (allowed.allow_path if os.path.isdir(path) else allowed.allow_file)(path, mode)
    # The library follows links, and one could have been put in a path since the gateway checked it.
    if moved := [each.original for each in allowed.fs_capabilities() if each.resolved != each.original]:
        raise OSError(f"{moved[0]} has become a link")
    allowed.block_network()
    for port in orders["ports"]:
        allowed.allow_localhost_port(port)
    nono_py.apply(allowed)


def _restrict_on_linux(orders: "dict[str, Any]") -> int:
    """Apply the Landlock rules, give up root's powers, install the seccomp filter, and return its listener."""
    libc = ctypes.CDLL(None, use_errno=True)

    def checked(result: int) -> int:
        if result < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return result

    checked(libc.prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0))))
    checked(libc.syscall(_LANDLOCK_RESTRICT_SELF, orders["ruleset"], 0))
    os.close(orders["ruleset"])
    # Root may still use a listed folder that another user owns. Landlock bounds that power too.
    header, held = ctypes.create_string_buffer(struct.pack("Ii", _CAPABILITIES_V3, 0)), (ctypes.c_uint32 * 6)()
    checked(libc.capget(header, held))
    kept = held[0] & _CAP_DAC_OVERRIDE
    checked(libc.capset(header, (ctypes.c_uint32 * 6)(kept, kept)))
    code = ctypes.create_string_buffer(orders["filter"])
    program = struct.pack("HP", len(orders["filter"]) // 8, ctypes.addressof(code))
    return checked(libc.syscall(orders["seccomp"], _SET_MODE_FILTER, _NEW_LISTENER | _WAIT_KILLABLE, program))


def main(gateway: socket.socket) -> None:
    gateway.set_inheritable(False)
    try:
        with gateway.makefile("rb") as stream:
            orders = marshal.loads(stream.read())
        if sys.platform == "linux":
            listener = _restrict_on_linux(orders)
            socket.send_fds(gateway, [b"\n"], [listener])
            os.close(listener)
        else:
            _restrict_on_macos(orders)
        for ignored in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and the server would inherit that.
            signal.signal(ignored, signal.SIG_DFL)
        os.execve(orders["command"][0], orders["command"], orders["env"])
    except Exception as error:
        gateway.sendall(str(error).encode(errors="replace"))
        sys.exit(1)


if __name__ == "__main__":
    main(socket.socket(fileno=int(sys.argv[1])))
