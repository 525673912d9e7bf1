"""Local files as the judge of their own keys, so that a change counts whoever made it.

A *stamp* is a short text that says how a file looked. A read is remembered with the stamp from before it was sent.
"""

import hashlib
import logging
import os
import re
import stat
import time
from collections.abc import Mapping
from pathlib import Path

from swarmgate.config.connectors import ChildConfig, CommandConfig
from swarmgate.guards.shared_state.keys import Key, covers, is_concrete
from swarmgate.guards.shared_state.rules import KeyPlan
from swarmgate.pipeline.call import Call
from swarmgate.protocol.jsonrpc import Json

log = logging.getLogger(__name__)

ABSENT = "absent"
UNKNOWN = ""  # The gateway may not look at the file.
_FOLDER = "folder"
_RECENT = 2  # Some file systems keep times to two seconds, so a file this new can change again without showing it.
# In a read of several files, server-filesystem puts this in the place of each one that it could not read.
_FAILED = re.compile(r"\n---\n(.*?): Error - ")

Stamps = dict[Key, str]


def stamp_of(path: str, earlier: str = UNKNOWN) -> str:
    """How a file looks now. Its content is hashed if it is new, or if the stamp to compare with has a hash."""
    try:
        found = os.stat(path)
        stamp = _identity(found)
        is_new = abs(time.time() - max(found.st_mtime, found.st_ctime)) < _RECENT
        if stat.S_ISREG(found.st_mode) and (is_new or "#" in earlier):
            with open(path, "rb") as file:
                stamp += "#" + hashlib.file_digest(file, "sha256").hexdigest()[:32]
    except (FileNotFoundError, NotADirectoryError):
        return ABSENT
    except (OSError, ValueError):
        return UNKNOWN
    return stamp


def _identity(found: os.stat_result) -> str:
    """The device is left out, because the replicas of a fleet give a shared disk different numbers."""
    kind = _FOLDER if stat.S_ISDIR(found.st_mode) else "file"
    return f"{kind}:{found.st_ino}:{found.st_size}:{found.st_mtime_ns}:{found.st_ctime_ns}"


def stamps_of(paths: Mapping[Key, str], earlier: Stamps) -> Stamps:
    return {key: stamp_of(path, earlier.get(key, UNKNOWN)) for key, path in paths.items()}


def is_same(earlier: str, later: str) -> bool:
    return earlier != UNKNOWN and earlier in (later, later.partition("#")[0])


def looks_same(path: str, earlier: str) -> bool:
    """Whether a file still matches a stamp, apart from its hash. It is quick enough to run just before sending."""
    try:
        return _identity(os.stat(path)) == earlier.partition("#")[0]
    except OSError:
        return earlier == ABSENT


def failed_paths(result: Json) -> set[str]:
    """The paths, as the agent gave them, for which a read of several files has an error in place of the content."""
    match result:
        case {"content": [{"text": str(text)}, *_]}:
            return set(_FAILED.findall("\n---\n" + text))
    return set()


def really_written(plan: KeyPlan, before: Stamps, after: Stamps) -> list[Key]:
    """A write's keys, less the files that it left as they were.

    A wildcard over the files that the write names stands for what they hold if they are folders. So it is left out too,
    unless one of them is a folder that changed.
    """
    changed = {key for key in after if not is_same(before[key], after[key])}
    has_folder = any(
        each == UNKNOWN or each.startswith(_FOLDER) for key in changed for each in (before[key], after[key])
    )

    def is_written(key: Key) -> bool:
        if key in after:
            return key in changed
        return is_concrete(key) or has_folder or not any(covers(key, file) for file in after)

    return [key for key in plan.writes if is_written(key)]


class Disks:
    """Knows which of a call's keys the disk decides."""

    def __init__(self) -> None:
        self._unseen: set[tuple[object, ...]] = set()  # The gateway cannot see these servers' files.

    def root(self, call: Call) -> Path | None:
        """Where the call's child resolves relative paths, if that depends on the caller's roots or folder."""
        if root := _first_root(call):
            return root
        config = call.backend.connector.config if call.backend else None
        if isinstance(config, ChildConfig) and config.cwd == "caller" and (folder := call.agent.folder):
            return folder / os.path.expanduser(config.root)
        return None

    def paths(self, call: Call, plan: KeyPlan, root: Path | None) -> dict[Key, str]:
        """The file behind each such key. A relative path is left to versions while its folder is not known."""
        if (
            not (config := _config_of(call))
            or (call.tool.connector, config.command, config.args, config.root) in self._unseen
        ):
            return {}
        knows_folder = config.roots != "caller" or (root is not None and root == _first_root(call))
        tracked = (key for key in (*plan.reads, *plan.writes, *plan.checked) if key in plan.spellings)
        spellings = {key: plan.spellings[key] for key in tracked}
        return {
            key: each.path for key, each in spellings.items() if each.path and (knows_folder or not each.is_relative)
        }

    def give_up(self, call: Call) -> None:
        """Go back to versions for a connector that has read a file which the gateway cannot see."""
        if (config := _config_of(call)) and (
            server := (call.tool.connector, config.command, config.args, config.root)
        ) not in self._unseen:
            self._unseen.add(server)
            log.warning(
                "The connector %s read a file that the gateway cannot see, so only changes made through the gateway "
                "now make its files stale. Correct its root, or remove disk: true.",
                call.tool.connector,
            )


def _first_root(call: Call) -> Path | None:
    if call.backend is None or not (config := _config_of(call)) or config.roots != "caller":
        return None
    return next(iter(call.backend.connector.roots_of(call.agent)), None)


def _config_of(call: Call) -> CommandConfig | None:
    config = call.backend.connector.config if call.backend else None
    return config if isinstance(config, CommandConfig) and config.disk else None
