"""Changes to a client's files that can be noted down and undone later, whatever else has changed meanwhile."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, Field, NonNegativeInt

from swarmgate.onboarding.client_file import ClientFile, KeyPath
from swarmgate.onboarding.clients import KnownClient


def _file_path(path: Path) -> Path:
    if "\0" in str(path):
        raise ValueError("a path cannot hold a NUL character")
    return path


FilePath = Annotated[Path, AfterValidator(_file_path)]
Place = Annotated[KeyPath, Field(min_length=1)]


class Edit(BaseModel):
    """`add` sets a key that is not there yet, `append` adds an item to a list, and `remove` takes a server out."""

    kind: Literal["add", "append", "remove"]
    path: FilePath
    place: Place
    value: Any = None
    after: str | None = None  # An added key goes directly after this one.
    existing: NonNegativeInt = 0  # This many keys of `place` were there before, and the edit made the rest.


class ClientFiles:
    """One client's files. Each is read once, and keeps its edits in memory until it is written."""

    def __init__(self, client: KnownClient) -> None:
        self._client = client
        self.opened: dict[Path, ClientFile] = {}

    def __getitem__(self, path: Path) -> ClientFile:
        if path not in self.opened and (path := Path(os.path.abspath(path))) not in self.opened:
            self.opened[path] = ClientFile(path, self._client)
        return self.opened[path]

    def apply(self, edit: Edit) -> Edit | None:
        """Make an edit, and return what `undo` needs. Return None if there was nothing to do."""
        file, place = self[edit.path], edit.place
        now = file.get(*place)
        existing = sum(file.get(*place[: depth + 1]) is not None for depth in range(len(place)))
        if edit.kind == "remove" and now is not None:
            file.remove(place)
            return edit.model_copy(update={"value": now})
        if edit.kind == "add" and now is None:
            file.put(place, edit.value, edit.after)
        elif edit.kind == "append" and edit.value not in (now or ()):
            file.append(place, edit.value)
        else:
            return None
        return edit.model_copy(update={"existing": existing})

    def undo(self, edit: Edit) -> bool:
        """Undo an edit, unless the user has changed the same thing since. Return whether it was undone."""
        file, place = self[edit.path], edit.place
        now = file.get(*place)
        if edit.kind == "remove":
            if now is None:
                file.put(place, edit.value)
            return now in (None, edit.value)
        if edit.kind == "add" and now == edit.value:
            file.remove(place)
        elif edit.kind == "append" and isinstance(now, list) and edit.value in now:
            file.discard(place, edit.value)
        else:
            return False
        for depth in range(len(place), edit.existing, -1):
            if file.get(*place[:depth]) in ({}, []):
                file.remove(place[:depth])
        return True
