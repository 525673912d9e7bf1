"""A file of the holds that must outlast a single gateway: those of writes that an upstream may still be working on.

The audit record cannot serve for this. It has closed a write's intent once the caller has timed out, and it is kept
for ever, while keys are made of arguments. So each hold is a line here, which is encrypted, and which a later line
ends. A hold's line is flushed to the disk before its write is sent. The line that ends it is not, so after a power cut
a write that was over may be in doubt.
"""

import asyncio
import logging
import os
from base64 import b64decode, b64encode
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from swarmgate.audit.signing import salts
from swarmgate.clock import Clock
from swarmgate.config.limits import Limits
from swarmgate.guards.shared_state.store.interface import Write
from swarmgate.storage.folder import sync_to_disk
from swarmgate.tasks import Batch, Batches

log = logging.getLogger(__name__)

_ENDED_LINES = 2000  # The file is rewritten once this many holds have ended.
_NONCE_BYTES = 12


class _Entry(msgspec.Struct, array_like=True):
    call_id: str
    write: Write | None = None  # A line without one ends the call's hold.
    doubt_ends: float | None = None  # It is None while the gateway still expects an answer.


class Journal:
    def __init__(self, folder: Path, key: bytes, clock: Clock, limits: Limits) -> None:
        self._path = folder / "holds"
        self._cipher = AESGCM(key)
        self._file: BinaryIO | None = None
        self._clock = clock
        self._limits = limits
        self._open: dict[str, bytes] = {}  # This has the line of each hold that has not ended, by its call's id.
        self._ended = 0
        self._is_recovered = False
        # A file that was created or replaced can vanish in a power cut until its folder is flushed too.
        self._must_flush_folder = False
        self._flushes: Batches[None] = Batches(self._flush)
        self._salts = salts()

    def put(self, write: Write, doubt_ends: float | None = None) -> None:
        """Add a write's hold to the file, without flushing it. Raises `OSError`."""
        line = self._line(_Entry(write.call_id, write, doubt_ends))
        self._append(line)
        self._open[write.call_id] = line

    async def flush(self, call_id: str) -> None:
        """Make a call's hold outlast a power cut, if it is in the file. Raises `OSError`.

        The calls that come during one flush share the next.
        """
        if call_id in self._open:
            await self._flushes.add(None)

    async def _flush(self, _: Batch[None]) -> None:
        with suppress(FileNotFoundError):  # The calls that asked were cancelled, and the last hold has ended.
            await asyncio.to_thread(sync_to_disk, self._path)
        if self._must_flush_folder:  # This is read only now, because the file may have been replaced meanwhile.
            self._must_flush_folder = False
            try:
                await asyncio.to_thread(sync_to_disk, self._path.parent)
            except OSError:
                self._must_flush_folder = True
                raise

    def remove(self, call_id: str) -> None:
        if self._open.pop(call_id, None) is None:
            return
        self._ended += 1
        try:
            self._append(self._line(_Entry(call_id)))
            if self._ended > _ENDED_LINES:
                self._rewrite()
        except OSError as error:  # At worst, a restart puts in doubt a write that is over.
            log.warning("Cannot write %s: %s", self._path, error)

    async def beat(self) -> None:
        """Show that the gateway still runs, so that after a crash it is known how long ago that was."""
        if self._open:
            os.utime(self._path, (now := self._clock.now(), now))
            with suppress(FileNotFoundError):  # The last hold has ended meanwhile.
                await asyncio.to_thread(sync_to_disk, self._path)

    def recover(self) -> list[tuple[Write, float]]:
        """Return the writes that an earlier process left in doubt, each with the time at which its doubt ends."""
        was_recovered, self._is_recovered = self._is_recovered, True
        if was_recovered or not self._path.exists():
            return []
        now, found = self._clock.now(), []
        # `beat` sets the file's time at each sweep, so the earlier process had died by two sweeps after that time.
        died = min(now, self._path.stat().st_mtime + 2 * self._limits.sweep_interval)
        for entry in {entry.call_id: entry for entry in self._entries()}.values():
            if entry.write is None:
                continue
            # A clock that was set back must not make a doubt longer.
            entry.doubt_ends = min(entry.doubt_ends or died + entry.write.doubt, now + entry.write.doubt)
            if entry.doubt_ends > now:
                found.append((entry.write, entry.doubt_ends))
                self._open[entry.call_id] = self._line(entry)
        try:
            self._rewrite()
        except OSError as error:  # A full disk must not keep the gateway from starting.
            log.warning("Cannot write %s: %s", self._path, error)
        return found

    def close(self) -> None:
        if self._file:
            self._file.close()
            self._file = None

    def _entries(self) -> Iterator[_Entry]:
        for line in self._path.read_bytes().split():
            with suppress(InvalidTag, ValueError):  # A line that was cut short belongs to a write that was never sent.
                data = b64decode(line)
                plain = self._cipher.decrypt(data[:_NONCE_BYTES], data[_NONCE_BYTES:], None)
                yield msgspec.msgpack.decode(plain, type=_Entry)

    def _line(self, entry: _Entry) -> bytes:
        nonce = next(self._salts)[:_NONCE_BYTES]
        return b"\n" + b64encode(nonce + self._cipher.encrypt(nonce, msgspec.msgpack.encode(entry), None))

    def _append(self, line: bytes) -> None:
        if self._file is None:
            self._file = open(self._path, "ab", buffering=0, opener=_private)  # noqa: SIM115
            self._must_flush_folder = True
        if self._file.write(line) != len(line):
            raise OSError(f"There is no room to write {self._path}.")

    def _rewrite(self) -> None:
        self.close()
        if self._open:
            with open(new := self._path.with_suffix(".new"), "wb", opener=_private) as file:
                file.writelines(self._open.values())
            sync_to_disk(new)
            new.replace(self._path)
            self._must_flush_folder = True
        else:
            self._path.unlink()
        self._ended = 0


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
