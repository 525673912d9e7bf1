"""The master key, from which the vault's, the audit's and the command line's keys are derived.

One key file serves all of a user's data folders, and each is rotated by itself. So the file may hold several keys,
newest first. New records take the newest, and existing ones name theirs by its fingerprint.
"""

import base64
import fcntl
import os
import re
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import platformdirs
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from sqlalchemy import Connection

from swarmgate.config.atomic_file import draft_of, writing
from swarmgate.errors import SwarmgateError
from swarmgate.storage.records import named_values

VARIABLE = "SWARMGATE_MASTER_KEY"
NEW_VARIABLE = "SWARMGATE_NEW_MASTER_KEY"
SIZE = 32
KEY_ID_FILE = "key-id"  # This file of a data folder has the fingerprint of the key that its gateway last ran with.
# The keys of these purposes only make names, such as people's ids, so a rotation leaves them as they are. Every other
# purpose gets a new key. Never list one that encrypts, signs or grants anything.
NAMING = frozenset({"sign-in", "fingerprints", "approval-digests", "flow"})

_CURRENT, _FORMER = "master_key", "former_master_keys"  # These are rows of `settings`.
_NONCE_BYTES = 12


class WrongKey(SwarmgateError):
    """The records belong to another master key."""


class MasterKey:
    def __init__(self, key: bytes, source: str = "the given key", older: Sequence[bytes] = ()) -> None:
        self._key = key
        self.source = source
        self._held = (key, *older)
        self._former: tuple[bytes, ...] = ()  # The records had these keys before, oldest first.

    @classmethod
    def load(cls, folder: Path | None = None) -> "MasterKey":
        """Load the key from the environment, or else from the user's config folder.

        It is never in the project, where a file tool could read it. Of several keys, `claim` chooses the right one.
        A caller that opens no records gives the data folder instead.
        """
        master = cls.from_environment(VARIABLE) or cls._from_file()
        if folder and len(master._held) > 1 and folder.exists():
            # A folder without the note was last opened while there was only one key.
            noted = noted_key(folder)
            master._key = next((each._key for each in master.held if each.fingerprint == noted), master._held[-1])
        return master

    @classmethod
    def from_environment(cls, variable: str) -> "MasterKey | None":
        return cls._parse(text.encode(), variable) if (text := os.environ.get(variable)) else None

    @classmethod
    def _from_file(cls) -> "MasterKey":
        path = key_file()
        try:
            if not path.exists():
                _create(path)
            if path.stat().st_mode & 0o077:
                raise SwarmgateError(f"Other users can read the master key. Run: chmod 600 {path}")
            return cls._parse(path.read_bytes(), str(path))
        except OSError as error:
            raise SwarmgateError(f"Cannot use the master key {path}: {error.strerror}. Or set {VARIABLE}.") from None

    @classmethod
    def _parse(cls, text: bytes, source: str) -> "MasterKey":
        with suppress(ValueError):
            # Each key ends with the one padding character that 32 bytes have in base64.
            parts = re.sub(rb"#[^\r\n]*", b"", text).split(b"=")
            keys = [key for part in parts if (key := base64.b64decode(part + b"="))]
            if {len(key) for key in keys} == {SIZE}:
                return cls(keys[0], source, keys[1:])
        raise SwarmgateError(f"{source} must hold {SIZE} bytes in base64. To make a key: openssl rand -base64 {SIZE}")

    @classmethod
    def add_to_file(cls) -> "MasterKey":
        """Make a key and put it first in the key file. It is on disk when this returns."""
        path = key_file().resolve()
        with writing(path):
            folder = os.open(path.parent, os.O_RDONLY)
            try:
                fcntl.flock(folder, fcntl.LOCK_EX)  # Two data folders may be rotated at once.
                with draft_of(path, 0o600) as draft:
                    draft.put_in_place([_new_line(), path.read_bytes()])
                os.fsync(folder)
                return cls._from_file()
            finally:
                os.close(folder)

    def derive(self, purpose: str) -> bytes:
        """Return the key of one purpose. It changes with the master key, unless the purpose is in `NAMING`."""
        key = self._former[0] if self._former and purpose in NAMING else self._key
        return HKDF(SHA256(), SIZE, salt=None, info=f"swarmgate/{purpose}".encode()).derive(key)

    @property
    def cli_token(self) -> str:
        """The token that the command line presents to a running gateway."""
        return "sgc_" + self.derive("cli").hex()

    @property
    def fingerprint(self) -> str:
        return self.derive("fingerprint").hex()

    @property
    def held(self) -> list["MasterKey"]:
        """Each key of the file or the variable, newest first."""
        return [MasterKey(key, self.source) for key in self._held]

    @property
    def former(self) -> list["MasterKey"]:
        """The keys that the claimed records had before. They serve only to take over what was left under them."""
        return [MasterKey(key) for key in self._former]

    @property
    def is_newest(self) -> bool:
        return self._key == self._held[0]

    def claim(self, connection: Connection) -> None:
        """Tie new records to the newest key, or become the key of existing ones. Raises `WrongKey`."""
        if (stored := named_values.get(connection, _CURRENT)) is None:
            self._key = self._held[0]
            named_values.put(connection, _CURRENT, self.fingerprint)
            return
        former = named_values.get(connection, _FORMER)
        if (found := next((each for each in self.held if each.fingerprint == stored), None)) is None:
            if former:
                raise self._replaced()
            raise WrongKey(
                f"The data folder was made with another master key than the one in {self.source}. "
                f"Set {VARIABLE} to the key that made it."
            )
        self._key, self._former = found._key, found._open_former(former) if former else ()

    def require_current(self, connection: Connection) -> None:
        """Raise `WrongKey` if the records have been rotated since they were claimed."""
        if named_values.get(connection, _CURRENT) != self.fingerprint:
            raise self._replaced()

    def hand_over(self, connection: Connection, new: "MasterKey") -> None:
        """Tie the records to a new key, which alone can then read the list of their former keys."""
        nonce, former = os.urandom(_NONCE_BYTES), b"".join((*self._former, self._key))
        encrypted = nonce + AESGCM(new.derive(_FORMER)).encrypt(nonce, former, None)
        named_values.put(connection, _CURRENT, new.fingerprint)
        named_values.put(connection, _FORMER, encrypted.hex())

    def _open_former(self, stored: str) -> tuple[bytes, ...]:
        try:
            data = bytes.fromhex(stored)
            keys = AESGCM(self.derive(_FORMER)).decrypt(data[:_NONCE_BYTES], data[_NONCE_BYTES:], None)
        except (InvalidTag, ValueError):
            raise SwarmgateError("The list of former master keys is damaged. Restore a backup.") from None
        return tuple(keys[start : start + SIZE] for start in range(0, len(keys), SIZE))

    def _replaced(self) -> WrongKey:
        return WrongKey(
            f"The records were rotated to another master key than the one in {self.source}. "
            f"Set {VARIABLE} to the new key, and start again."
        )


def key_file() -> Path:
    return platformdirs.user_config_path("swarmgate") / "master.key"


def noted_key(folder: Path) -> str | None:
    with suppress(OSError, ValueError):
        return (folder / KEY_ID_FILE).read_text()
    return None


def _new_line() -> bytes:
    return base64.b64encode(os.urandom(SIZE)) + b"\n"


def _create(path: Path) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent) as draft:
        draft.write(_new_line())
        draft.flush()
        os.fsync(draft.fileno())
        with suppress(FileExistsError):  # Two first runs at once must end up with the same key.
            os.link(draft.name, path)
