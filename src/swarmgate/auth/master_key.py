"""The master key, from which the vault's, the audit's and the command line's keys are derived."""

import base64
import os
import tempfile
from contextlib import suppress
from pathlib import Path

import platformdirs
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from sqlalchemy import Connection, insert, select

from swarmgate.errors import SwarmgateError
from swarmgate.storage.records.tables import settings

VARIABLE = "SWARMGATE_MASTER_KEY"
SIZE = 32


class MasterKey:
    def __init__(self, key: bytes, source: str = "the given key") -> None:
        self._key = key
        self.source = source

    @classmethod
    def load(cls) -> "MasterKey":
        """Load the key from the environment, or else from the user's config folder.

        It is never in the project, where a file tool could read it.
        """
        if text := os.environ.get(VARIABLE):
            return cls._parse(text.encode(), VARIABLE)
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
            if len(key := base64.b64decode(text)) == SIZE:
                return cls(key, source)
        raise SwarmgateError(f"{source} must hold {SIZE} bytes in base64. To make a key: openssl rand -base64 {SIZE}")

    def derive(self, purpose: str) -> bytes:
        return HKDF(SHA256(), SIZE, salt=None, info=f"swarmgate/{purpose}".encode()).derive(self._key)

    @property
    def cli_token(self) -> str:
        """The token that the command line presents to a running gateway."""
        return "sgc_" + self.derive("cli").hex()

    def claim(self, connection: Connection) -> None:
        """Tie new records to this key, and refuse records that belong to another."""
        fingerprint = self.derive("fingerprint").hex()
        stored = connection.scalar(select(settings.c.value).where(settings.c.name == "master_key"))
        if stored is None:
            connection.execute(insert(settings).values(name="master_key", value=fingerprint))
        elif stored != fingerprint:
            raise SwarmgateError(
                f"The data folder was made with another master key than the one in {self.source}. "
                f"Set {VARIABLE} to the key that made it."
            )


def key_file() -> Path:
    return platformdirs.user_config_path("swarmgate") / "master.key"


def _create(path: Path) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent) as draft:
        draft.write(base64.b64encode(os.urandom(SIZE)) + b"\n")
        draft.flush()
        os.fsync(draft.fileno())
        with suppress(FileExistsError):  # Two first runs at once must end up with the same key.
            os.link(draft.name, path)
