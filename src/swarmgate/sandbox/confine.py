"""Run as a script: puts the operating system's limits on this process, then becomes the program in its arguments.

Where the kernel has Landlock, the program can read only itself and the system's libraries, it can write nothing, and
it can use no TCP port. The package `confinement` makes its own Landlock rules with the functions here.
"""

import ctypes
import os
import resource
import signal
import struct
import sys

# These system calls have the same numbers on x86-64 and ARM64.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_NO_NEW_PRIVS = 38
EXECUTE, READ_FILE = 1, 4
_FILE_RIGHTS = {1: 13, 2: 14, 3: 15, 4: 15}  # Each version of Landlock knows this many rights, and later ones know 16.
_LIBRARIES = ("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/nix/store")
_FACTS = ("/etc/ld.so.cache", "/dev/urandom", "/proc/self/maps", "/proc/self/cgroup", "/sys/fs/cgroup")


def _call(number: int, *arguments: int | bytes | None) -> int:
    words = (ctypes.c_long(each) if isinstance(each, int) else each for each in (number, *arguments))
    result: int = ctypes.CDLL(None, use_errno=True).syscall(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), "Landlock refused a rule")
    return result


def landlock_version() -> int:
    """Return the kernel's version of Landlock, or 0 if it has none."""
    try:
        return _call(_CREATE_RULESET, None, 0, 1) if sys.platform == "linux" else 0
    except OSError:
        return 0


def new_ruleset(version: int) -> int:
    """Return the descriptor of rules that refuse all that this version of Landlock can."""
    files = (1 << _FILE_RIGHTS.get(version, 16)) - 1
    tcp = 3 if version >= 4 else 0  # The two bits stand for binding and connecting.
    scopes = 3 if version >= 6 else 0  # The two bits stand for abstract sockets and signals to other processes.
    return _call(_CREATE_RULESET, struct.pack("QQQ", files, tcp, scopes), 24, 0)


def add_rule(ruleset: int, opened: int, rights: int) -> None:
    """Grant rights to an open file, or to all that lies under an open folder."""
    _call(_ADD_RULE, ruleset, 1, struct.pack("=Qi", rights, opened), 0)


def _restrict(version: int, program: str) -> None:
    ruleset = new_ruleset(version)
    for paths, rights in (((program, *_LIBRARIES), READ_FILE | EXECUTE), (_FACTS, READ_FILE)):
        for path in filter(os.path.exists, paths):
            add_rule(ruleset, os.open(path, os.O_PATH), rights)
    ctypes.CDLL(None).prctl(*map(ctypes.c_ulong, (_NO_NEW_PRIVS, 1, 0, 0, 0)))
    _call(_RESTRICT_SELF, ruleset, 0)


if __name__ == "__main__":
    for limit, most in ((resource.RLIMIT_CORE, 0), (resource.RLIMIT_FSIZE, 0), (resource.RLIMIT_NOFILE, 128)):
        resource.setrlimit(limit, (most, most))
    # On this signal Deno opens a debugger's port, and a script needs no permission to signal its own process.
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR1})
    if known := landlock_version():
        _restrict(known, sys.argv[1])
    os.execv(sys.argv[1], sys.argv[1:])
