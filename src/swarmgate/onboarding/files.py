"""Reading and replacing files that a person also edits."""

import os
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from swarmgate.config.atomic_file import AtomicFile, draft_of, writing
from swarmgate.config.units import show_size
from swarmgate.errors import SwarmgateError

MAX_BYTES = 32 * 1024**2  # Claude Code keeps its history in the same file as its servers.


_WIDE = {BOM_UTF16_LE: "utf-16-le", BOM_UTF16_BE: "utf-16-be"}
_MARK = "\ufeff"


def encoding_of(content: bytes) -> str:
    """Return the encoding that a byte-order mark names, as Windows PowerShell writes one, or else UTF-8."""
    return _WIDE.get(content[:2], "utf-8")


@dataclass(frozen=True)
class TextFile:
    """A file's text as it was when it was read."""

    path: Path
    text: str  # The text keeps its own line ends. It is empty if there is no such file.
    encoding: str = "utf-8"
    has_mark: bool = False  # A file that has a byte-order mark is written back with one.

    @classmethod
    def read(cls, path: Path) -> "TextFile":
        try:
            with path.open("rb") as file:
                content = file.read(MAX_BYTES + 1)
            if len(content) > MAX_BYTES:
                raise SwarmgateError(f"{path}: is larger than {show_size(MAX_BYTES)}.")
            text = content.decode(encoding := encoding_of(content))
            if "\0" in text:  # UTF-16 without its mark is also valid UTF-8, with a zero after each letter.
                raise UnicodeError
        except FileNotFoundError:
            return cls(path, "")
        except OSError as error:
            raise SwarmgateError(f"Cannot read {path}: {error.strerror}.") from None
        except UnicodeError:
            raise SwarmgateError(f"{path}: is not UTF-8 text. Save it as UTF-8.") from None
        return cls(path, text.removeprefix(_MARK), encoding, text.startswith(_MARK))

    def _encoded(self, text: str) -> bytes:
        return (_MARK * self.has_mark + text).encode(self.encoding)

    def draft(self) -> AbstractContextManager[AtomicFile]:
        """Give a draft that can replace the file. A new file is readable only by its owner."""
        with writing(self.path):
            self.path.parent.mkdir(parents=True, exist_ok=True)
        return draft_of(self.path, 0o600)

    def replace(self, draft: AtomicFile, text: str) -> None:
        """Replace the file's text, unless another program has changed the file since it was read."""
        if self.read(self.path) != self:
            raise SwarmgateError(f"Another program has just changed {self.path}, so it was left alone. Try again.")
        draft.put_in_place([self._encoded(text)])

    def back_up(self) -> Path:
        """Write a copy that only the owner can read, under a name that no earlier copy has."""
        names = (f"{self.path}.backup-{number}" for number in count(1))
        backup = Path(next(name for name in names if not os.path.lexists(name)))
        backup.touch(0o600, exist_ok=False)
        backup.write_bytes(self._encoded(self.text))
        return backup


def with_line_ends_of(text: str, addition: str) -> str:
    return addition.replace("\n", "\r\n") if "\r\n" in text else addition
