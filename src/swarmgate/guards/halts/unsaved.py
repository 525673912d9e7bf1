"""A file of the halts and revocations that the database has not taken yet, so that they outlast a restart."""

import asyncio
import logging
from pathlib import Path

import msgspec

from swarmgate.config.atomic_file import draft_of, writing
from swarmgate.errors import SwarmgateError
from swarmgate.guards.halts.store import Halt
from swarmgate.storage.folder import sync_to_disk

log = logging.getLogger(__name__)


class Stops(msgspec.Struct, forbid_unknown_fields=True):  # A damaged name must not read as an empty list.
    halts: list[Halt] = []
    revoked: dict[str, float] = {}  # It holds the time of each revocation, by the token's id.


class UnsavedStops:
    def __init__(self, folder: Path) -> None:
        self._path = folder / "stops.json"
        self._written = Stops()
        self._failure: str | None = None
        self._is_unreadable = False
        self._in_order = asyncio.Lock()

    def read(self) -> Stops:
        """A file that cannot be read must stop every call, since going on would let a revoked token work again."""
        try:
            self._written = msgspec.json.decode(self._path.read_bytes(), type=Stops)
        except FileNotFoundError:
            pass
        except (OSError, ValueError, RecursionError) as error:
            self._is_unreadable = True
            raise SwarmgateError(
                f"Cannot read {self._path}, which holds halts and revocations that were never stored: {error}. "
                "Move it aside, and make them again."
            ) from None
        return self._written

    async def keep(self, stops: Stops) -> bool:
        """Make the file hold exactly these stops, and return whether it does. With none, there is no file."""
        if self._is_unreadable:  # Writing over it would hide that stops were lost.
            return False
        async with self._in_order:
            try:
                if stops != self._written:
                    await asyncio.to_thread(self._write, stops)
            except SwarmgateError as error:
                if self._failure != str(error):
                    log.error("%s", error)
                self._failure = str(error)
                return False
            self._written, self._failure = stops, None
            return True

    def _write(self, stops: Stops) -> None:
        with writing(self._path):
            if stops.halts or stops.revoked:
                with draft_of(self._path, 0o600) as draft:
                    draft.put_in_place([msgspec.json.encode(stops)])
                sync_to_disk(self._path.parent)
            else:
                self._path.unlink(missing_ok=True)
