"""Says whether this machine can enforce a `sandbox`."""

import os
import platform
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from swarmgate.confinement.supervisor import copy_descriptor
from swarmgate.confinement.syscalls import MACHINES
from swarmgate.sandbox.confine import landlock_version

_LANDLOCK_WITH_SIGNALS = 6


@cache
def why_not_enforceable(network: bool = False) -> str | None:
    """Return a clause that says why servers cannot be confined here, or None if they can.

    `network` asks about a server that may reach some host, which needs more of the system than one that may not.
    """
    if sys.platform == "linux":
        return _linux_lacks(network)
    if sys.platform != "darwin":
        return f"confinement needs Linux or macOS, and this is {platform.system()}"
    if find_spec("nono_py") is None:
        return "the package nono-py is not installed; Swarmgate brings it only on Python 3.14 and older"
    return None


def _kernel_setting(name: str) -> str:
    file = Path("/proc/sys/kernel", name)
    return file.read_text().strip() if file.exists() else ""


def _linux_lacks(network: bool) -> str | None:
    if platform.machine() not in MACHINES or sys.maxsize < 2**32:
        return f"confinement needs a 64-bit Python on {' or '.join(MACHINES)}"
    if (version := landlock_version()) < 1:
        return "this kernel has Landlock turned off, or a container blocks it"
    if version < _LANDLOCK_WITH_SIGNALS:
        return f"Linux {platform.release()} cannot keep a server from signalling other processes; 6.12 and later can"
    if "user_notif" not in _kernel_setting("seccomp/actions_avail"):
        return "this kernel has no seccomp notifications"
    if (scope := _kernel_setting("yama/ptrace_scope")) == "3" or (scope == "2" and os.geteuid()):
        return f"kernel.yama.ptrace_scope is {scope}, which keeps the gateway from checking a server's system calls"
    if network:
        with open(os.devnull, "rb") as file:
            try:
                os.close(copy_descriptor(os.getpid(), file.fileno()))
            except OSError:
                return "the system call pidfd_getfd is blocked; in a container, add the capability SYS_PTRACE"
    return None
