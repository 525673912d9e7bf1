"""Reads and writes `swarmgate.lock`."""

import json
import os
import re
from hashlib import sha256
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from swarmgate.config.atomic_file import draft_of
from swarmgate.errors import SwarmgateError
from swarmgate.guards.lockfile.contracts import Contract
from swarmgate.protocol.jsonrpc import Json

FILE_NAME = "swarmgate.lock"
VERSION = 1
Locked = dict[str, Contract]

_CONFLICT = re.compile(rb"^<{7} ", re.MULTILINE)
_NOT_ASCII = re.compile(r"[^\x00-\x7e]")
_REPAIR_ADVICE = "Restore it from version control, or delete it and run: swarmgate lock"


class _File(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)

    version: int
    connectors: Locked


def read_lock(path: Path) -> Locked | None:
    """Return the lockfile's contracts, or None if there is no file.

    A broken file raises, so it never means "no lock".
    """
    if not os.path.lexists(path):
        return None
    try:
        data = path.read_bytes()
    except OSError as error:
        raise SwarmgateError(f"{path} cannot be read: {error.strerror}.") from None
    try:
        parsed = json.loads(data, object_pairs_hook=_reject_duplicate_keys)
        if not isinstance(parsed, dict):
            raise ValueError("it is not a JSON object")
        if isinstance(version := parsed.get("version"), int) and version != VERSION:
            raise SwarmgateError(f"{path} has version {version}, and this Swarmgate reads version {VERSION}.")
        return _File.model_validate(parsed).connectors
    except ValidationError as invalid:
        first = invalid.errors()[0]
        problem = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    except json.JSONDecodeError as error:
        problem = f"line {error.lineno} is not JSON ({error.msg})" if data.strip() else "it is empty"
        if _CONFLICT.search(data):
            problem = f"line {error.lineno} is part of a merge conflict"
    except UnicodeDecodeError:
        problem = "it is not saved as UTF-8"
    except RecursionError:
        problem = "it is nested too deeply"
    except ValueError as error:
        problem = str(error)
    raise SwarmgateError(f"{path} is broken: {problem}. {_REPAIR_ADVICE}")


def _reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> Json:
    """Build an object. With a duplicate key, a reviewer could read one value while the gateway enforced the other."""
    found: Json = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {key!r} stands twice in one object")
        found[key] = value
    return found


def render(locked: Locked) -> bytes:
    connectors = {name: {field: value for field, value in locked[name] if value} for name in sorted(locked)}
    text = json.dumps({"version": VERSION, "connectors": connectors}, indent=2, ensure_ascii=False)
    return _NOT_ASCII.sub(_escape_invisible, text).encode() + b"\n"


def digest(locked: Locked | None) -> str | None:
    return None if locked is None else sha256(render(locked)).hexdigest()


def _escape_invisible(match: re.Match[str]) -> str:
    """Escape a character that an editor does not show, since such characters can carry instructions to a model."""
    char = match[0]
    is_selector = "\ufe00" <= char <= "\ufe0f" or char >= "\U000e0000"
    return char if char.isprintable() and not is_selector else json.dumps(char)[1:-1]


def write_lock(path: Path, locked: Locked) -> None:
    """Write the file atomically, so that a reader sees either the old file or the new one."""
    with draft_of(path) as draft:
        draft.put_in_place([render(locked)])
