"""Finds the gateway that serves a configuration file without reading that file, which may be broken or gone.

`swarmgate serve` leaves a note in its data folder, which says what it serves and with which code. If that folder is
not the default one, it also leaves a link to it in the user's settings folder.
"""

import hashlib
import logging
import os
from contextlib import suppress
from pathlib import Path

import msgspec
import platformdirs

import swarmgate
from swarmgate.config.limits import Limits
from swarmgate.config.models import Config
from swarmgate.storage.folder import Owner, owner_of

log = logging.getLogger(__name__)

_NOTE = "gateway.json"


class Note(msgspec.Struct):
    """What a gateway was started with. Other releases read it too, so a new field needs a default."""

    pid: int
    file: bytes
    version: str
    code: str
    listen: str
    started: float
    limits: dict[str, int | float]


class StandIn(Config):
    """Enough settings to reach a running gateway whose file cannot be used. Nothing may be opened with them."""


def code_digest() -> str:
    """Return a digest of the installed code, which can change while the version stays the same."""
    digest = hashlib.sha256()
    # Every start pays for this, and `Path.rglob` would take three times as long.
    for folder, folders, files in os.walk(os.path.dirname(swarmgate.__file__)):
        folders[:] = sorted(set(folders) - {"__pycache__"})
        for name in sorted(files):
            # An editor may leave a link to nothing as its lock.
            with suppress(FileNotFoundError), open(os.path.join(folder, name), "rb", buffering=0) as file:
                digest.update(file.read())
    return digest.hexdigest()[:12]


def _identity(file: Path) -> bytes:
    # The last part is not resolved, since a link's target is not known once the link has been deleted.
    return os.fsencode(file.absolute().parent.resolve() / file.name)


def _link(file: Path) -> Path:
    return platformdirs.user_config_path("swarmgate") / "gateways" / hashlib.sha256(_identity(file)).hexdigest()[:32]


def _default_folder(file: Path) -> Path:
    return file.absolute().parent / Path(Config.model_fields["data_dir"].default)


def leave_note(config: Config, now: float) -> None:
    """Say that this process, which owns the data folder, serves the configuration."""
    folder, link = config.path(config.data_dir), _link(config.file)
    limits = {name: value for name, value in config.limits if type(value) in (int, float)}
    version, listen = swarmgate.__version__, str(config.listen)
    note = Note(os.getpid(), _identity(config.file), version, code_digest(), listen, now, limits)
    try:
        (folder / _NOTE).write_bytes(msgspec.json.encode(note))
        if link.is_symlink():
            link.unlink()
        if folder != _default_folder(config.file):
            link.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            link.parent.mkdir(exist_ok=True)
            link.symlink_to(folder)
    except OSError as error:
        log.warning("Commands will find this gateway only while %s can be read: %s", config.file.name, error)


def note_of(folder: Path, owner: Owner) -> Note | None:
    """Return the note that the folder's owner left. Release 0.1.0 leaves none."""
    with suppress(OSError, msgspec.DecodeError):
        note = msgspec.json.decode((folder / _NOTE).read_bytes(), type=Note)
        return note if note.pid == owner.pid else None
    return None


def last_folder(file: Path) -> Path:
    """Return the data folder with which the file was last served."""
    try:
        return _link(file).readlink()
    except OSError:
        return _default_folder(file)


def stand_in(file: Path, or_unnoted: bool = False) -> StandIn | None:
    """Return settings that lead to the gateway that serves `file` now, or None if there is none.

    With `or_unnoted`, a gateway that does not say which file it serves counts too.
    """
    folder = last_folder(file)
    if not (owner := owner_of(folder)):
        return None
    note = note_of(folder, owner)
    if not (note.file == _identity(file) if note else or_unnoted and owner.url):
        return None
    limits = {name: value for name, value in note.limits.items() if name in Limits.model_fields} if note else {}
    settings = StandIn.model_validate({"connectors": {}}).read_from(file)
    return settings.model_copy(update={"data_dir": folder, "limits": Limits().model_copy(update=limits)})


def outdated(note: Note | None) -> str | None:
    """Return what to tell the user if the gateway that left the note runs other code than is installed."""
    if note and note.code == code_digest():
        return None
    installed = swarmgate.__version__
    if note is None:
        runs = "an earlier version"
    else:
        runs = f"another build of {installed}" if note.version == installed else f"version {note.version}"
    return f"The old gateway is still serving. It runs {runs}, and {installed} is installed. Run: swarmgate restart"
