"""V8's compiled form of each bundle, on disk.

It is as trusted as machine code. So it is made by a worker that never runs the bundle, and used only if its length,
its MAC, its bundle's hash and its engine all match. Anything else is a miss.
"""

import hashlib
import hmac
import os
import struct
from contextlib import suppress
from pathlib import Path

_HEAD = struct.Struct(">Q32s32s")  # The head holds the code's length, the bundle's hash and the engine's stamp.
_MAC_SIZE = 32
_MAX_FILES = 512


def _stamp(engine: str) -> bytes:
    return hashlib.sha256(engine.encode()).digest()


class CodeCache:
    def __init__(self, folder: Path, key: bytes, max_size: int) -> None:
        self._folder = folder
        self._key = key
        self._max_size = max_size

    def load(self, bundle_hash: str, engine: str) -> bytes | None:
        try:
            with (self._folder / bundle_hash).open("rb") as file:
                mac, head = file.read(_MAC_SIZE), file.read(_HEAD.size)
                length, made_from, stamp = _HEAD.unpack(head)
                code = file.read(min(length, self._max_size) + 1)
        except (OSError, struct.error):
            return None
        whole = len(code) == length and hmac.compare_digest(mac, self._mac(head + code))
        return code if whole and made_from.hex() == bundle_hash and stamp == _stamp(engine) else None

    def store(self, bundle_hash: str, engine: str, code: bytes) -> None:
        """Store compiled code. A failure to write is ignored, as it costs only speed."""
        signed = _HEAD.pack(len(code), bytes.fromhex(bundle_hash), _stamp(engine)) + code
        with suppress(OSError):
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            draft = self._folder / f"{bundle_hash}.{os.getpid()}"
            draft.write_bytes(self._mac(signed) + signed)
            draft.replace(self._folder / bundle_hash)
            for old in sorted(self._folder.iterdir(), key=os.path.getmtime)[:-_MAX_FILES]:
                old.unlink()

    def _mac(self, data: bytes) -> bytes:
        return hmac.digest(self._key, data, "sha256")
