"""Translates a client's `${...}` variables into the gateway's references."""

import os
import re
from pathlib import Path

from swarmgate.errors import SwarmgateError
from swarmgate.onboarding.client_file import ClientServer
from swarmgate.onboarding.files import TextFile

_VARIABLE = re.compile(r"(\$?)\$\{(?:([^${}]*)\})?")
_ENVIRONMENT = re.compile(r"(?:env:)?([A-Za-z_]\w{0,127})(?::-(.*))?", re.ASCII)
_BARE_VARIABLE = re.compile(r"\$([A-Za-z_]\w*)", re.ASCII)
_OPENCODE_VARIABLE = re.compile(r"\{(env|file):([^}]+)\}|\$\{(?!env:|file:)")
_WORKSPACE = ("workspaceFolder", "workspaceRoot", "workspaceFolderBasename", "CLAUDE_PROJECT_DIR")
NOT_CARRIED = "not carried over: "  # A note that starts like this keeps `connect` from replacing the server.


class CannotCarry(SwarmgateError):
    """A server works in its client, but no connector would do the same."""


def literal(text: str) -> str:
    """Escape text so that nothing in it is read as a reference."""
    return text.replace("${", "$${")


def secret_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]+", "-", text).strip(".-")[:100] or "value"


class Variables:
    def __init__(self, server: ClientServer, notes: list[str]) -> None:
        self._file = server.file
        self._client = server.file.client.name if server.file.client else ""
        self.follows_project = bool(self._client) and server.project is None
        self._notes = notes
        self.workspace = server.project or Path.cwd()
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
        if self._client == "opencode":
            return _OPENCODE_VARIABLE.sub(self._of_opencode, text)
        if self._client == "gemini-cli":
            text = _BARE_VARIABLE.sub(lambda match: _braced(match, own), text)
        return _VARIABLE.sub(lambda match: self._one(match, own), text)

    def _of_opencode(self, match: re.Match[str]) -> str:
        if match[1] != "file":
            return f"${{env:{match[2]}}}" if match[1] else literal(match[0])
        if not (path := self._file.path.parent / os.path.expanduser(match[2])).is_file():
            raise SwarmgateError(f"the file {path} that it names does not exist")
        self._notes.append(f"the text of {path} was copied, and later changes to that file are not followed")
        return literal(TextFile.read(path).text.strip())

    def _one(self, match: re.Match[str], own: frozenset[str]) -> str:
        inner = match[2]
        if inner is None or inner in own or match[1]:
            return literal(match[0])
        if inner in _WORKSPACE and self.follows_project:
            # These two start a user's server in the open project, so a relative path follows that project too.
            if self._client in ("vscode", "claude-code") and inner != "workspaceFolderBasename":
                return "."
            raise CannotCarry(f"${{{inner}}} changes with the open project, which the gateway cannot follow")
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
        self._notes.append(NOT_CARRIED + "a ${...} that only the client can fill in, which was kept as text")
        return literal(match[0])

    def _input(self, name: str) -> str:
        asked = self._file.input(name)
        if isinstance(default := asked.get("default"), str) and not asked.get("password"):
            self._notes.append(f"the input {name} was given its default")
            return literal(default)
        return f"${{secret:{secret_name(name)}}}"


def _braced(match: re.Match[str], own: frozenset[str]) -> str:
    """Write Gemini CLI's `$NAME` as `${NAME}`. It leaves an unknown name as text, as in a password with a `$`."""
    is_variable = match[1] in os.environ or (match[1].isupper() and not match.string[: match.start()][-1:].isalnum())
    return f"${{{match[1]}}}" if is_variable and match[1] not in own else match[0]
