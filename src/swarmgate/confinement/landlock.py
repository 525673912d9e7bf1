"""Builds the Landlock rules of a confined child on Linux. They bind nothing until the launcher applies them."""

import os
import stat
from collections.abc import Iterable
from pathlib import Path

from swarmgate.sandbox.confine import EXECUTE, READ_FILE, add_rule, landlock_version, new_ruleset

# The kernel's linux/landlock.h gives these bits.
_WRITE_FILE, _READ_DIR, _TRUNCATE, _IOCTL_DEV = 1 << 1, 1 << 3, 1 << 14, 1 << 15
_REMOVE_DIR, _REMOVE_FILE, _REFER = 1 << 4, 1 << 5, 1 << 13
_MAKE_DIR, _MAKE_REG, _MAKE_SOCK, _MAKE_FIFO, _MAKE_SYM = 1 << 7, 1 << 8, 1 << 9, 1 << 10, 1 << 12

_MAKE = _MAKE_DIR | _MAKE_REG | _MAKE_SOCK | _MAKE_FIFO | _MAKE_SYM
_READ = EXECUTE | READ_FILE | _READ_DIR
_WRITE = _READ | _WRITE_FILE | _TRUNCATE | _MAKE | _REMOVE_DIR | _REMOVE_FILE | _REFER
_OF_A_FILE = EXECUTE | READ_FILE | _WRITE_FILE | _TRUNCATE  # The kernel takes the other rights only for a folder.


class Ruleset:
    """Rules that refuse every file but those that are allowed, and every signal to a process outside the sandbox."""

    def __init__(self) -> None:
        self.descriptor = new_ruleset(landlock_version())

    def allow(self, read: Iterable[Path], write: Iterable[Path] = ()) -> None:
        """Allow real paths, each with all that lies under it. Raises `OSError`."""
        for paths, rights in ((read, _READ), (write, _WRITE)):
            for path in paths:
                self._allow(path, rights)

    def _allow(self, path: Path, rights: int) -> None:
        opened = os.open(path, os.O_PATH)
        try:
            # Opening follows links, and one could have been put in the path since it was checked.
            if os.readlink(f"/proc/self/fd/{opened}") != str(path):
                raise OSError(f"{path} has become a link")
            if not stat.S_ISDIR(os.fstat(opened).st_mode):
                rights &= _OF_A_FILE
            # Programs ask whether their output is a terminal, also when it goes to /dev/null.
            add_rule(self.descriptor, opened, rights | (_IOCTL_DEV if str(path) == os.devnull else 0))
        finally:
            os.close(opened)

    def close(self) -> None:
        os.close(self.descriptor)
