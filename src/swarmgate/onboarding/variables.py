"""Translates a client's `${...}` variables into the gateway's references."""

import os
import re
from pathlib import Path

from swarmgate.onboarding.client_file import ClientFile

_VARIABLE = re.compile(r"(\$?)\$\{(?:([^${}]*)\})?")
_ENVIRONMENT = re.compile(r"(?:env:)?([A-Za-z_]\w{0,127})(?::-(.*))?", re.ASCII)


def literal(text: str) -> str:
    """Escape text so that nothing in it is read as a reference."""
    return text.replace("${", "$${")


def secret_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]+", "-", text).strip(".-")[:100] or "value"


class Variables:
    def __init__(self, file: ClientFile, notes: list[str]) -> None:
        self._file = file
        self._notes = notes
        self.workspace = file.project or Path.cwd()
        self._fixed = {
            "workspaceFolder": str(self.workspace),
            "workspaceRoot": str(self.workspace),
            "workspaceFolderBasename": self.workspace.name,
            "CLAUDE_PROJECT_DIR": str(self.workspace),
            "userHome": str(Path.home()),
            "pathSeparator": os.sep,
            "/": os.sep,
        }

    def template(self, text: str, own: frozenset[str] = frozenset()) -> str:
        """Translate the variables in `text`, except those in `own`, which the server is given and fills in itself."""
        if self._file.is_toml:  # Codex has no variables.
            return literal(text)
        return _VARIABLE.sub(lambda match: self._one(match, own), text)

    def _one(self, match: re.Match[str], own: frozenset[str]) -> str:
        inner = match[2]
        if inner is None or inner in own or match[1]:
            return literal(match[0])
        if inner in self._fixed:
            return literal(self._fixed[inner])
        if inner.startswith("input:"):
            return self._input(inner.removeprefix("input:"))
        if variable := _ENVIRONMENT.fullmatch(inner):
            name, default = variable.groups()
            if default is not None and name not in os.environ:
                self._notes.append(f"{name} is not set, so its default was written")
                return default
            return f"${{env:{name}}}"
        self._notes.append("it holds a ${...} that only the client can fill in, which was kept as text")
        return literal(match[0])

    def _input(self, name: str) -> str:
        asked = self._file.input(name)
        if isinstance(default := asked.get("default"), str) and not asked.get("password"):
            self._notes.append(f"the input {name} was given its default")
            return literal(default)
        return f"${{secret:{secret_name(name)}}}"
