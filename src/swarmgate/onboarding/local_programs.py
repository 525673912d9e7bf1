"""The programs of all local connectors, so that `--confine` gives no server a folder that holds another's program.

A gateway checks this for one server when it starts it, by looking at every other connector. `--confine` asks about all
servers in a row. So here each distinct program is looked at once, and is then found by its paths.
"""

import asyncio
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from swarmgate.children import CannotStart, inherited_environment
from swarmgate.config.connectors import CommandConfig, ConnectorConfig, PythonConfig
from swarmgate.config.models import Config
from swarmgate.config.references import fill
from swarmgate.confinement.neighbours import Neighbour, files_of, refuse_changes_to
from swarmgate.confinement.packages import request_of
from swarmgate.errors import SwarmgateError


def filled(template: str) -> str:
    """Fill in the variables. A secret becomes a character that no path can hold."""
    return fill(template, lambda _: "\0")


@dataclass(frozen=True)
class _Program:
    """All that decides which files a connector runs, as far as it is known without the vault."""

    command: tuple[str, ...]
    env: tuple[tuple[str, str], ...]
    folder: Path
    starts_at_caller: bool
    is_confined: bool

    def run_by(self, name: str, caller: Path | None) -> Neighbour:
        folder = caller if caller and self.starts_at_caller else self.folder
        return Neighbour(name, self.command, inherited_environment() | dict(self.env), folder, self.is_confined)


@dataclass
class _Index:
    """Programs by the paths of their files, for an agent that works in the folder `caller`."""

    programs: list[_Program]  # This list may grow between searches.
    caller: Path | None
    _indexed: int = 0
    _at: dict[tuple[str, ...], dict[_Program, None]] = field(default_factory=lambda: defaultdict(dict))
    _under: dict[tuple[str, ...], dict[_Program, None]] = field(default_factory=lambda: defaultdict(dict))

    def overlapping(self, path: Path) -> Iterator[_Program]:
        """Yield the programs that have a file in this path, or a folder that holds it."""
        for program in self.programs[self._indexed :]:
            for file in asyncio.run(files_of(program.run_by("", self.caller))):
                self._at[file.parts][program] = None
                for depth in range(len(file.parts)):
                    self._under[file.parts[: depth + 1]][program] = None
        self._indexed = len(self.programs)
        yield from self._under.get(path.parts, ())
        for depth in range(len(path.parts)):
            yield from self._at.get(path.parts[:depth], ())


class LocalPrograms:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._program_of: dict[str, _Program] = {}
        self._connectors: dict[_Program, dict[str, None]] = {}
        self._in_own_folder = _Index([], None)
        self._at_caller: list[_Program] = []
        self._by_caller: dict[Path | None, _Index] = {}
        for name, connector in config.connectors.items():
            self.note(name, connector)

    def note(self, name: str, connector: ConnectorConfig) -> None:
        """Take these settings for the connector's from now on."""
        if old := self._program_of.pop(name, None):
            del self._connectors[old][name]
        if not isinstance(connector, CommandConfig | PythonConfig):
            return
        with suppress(SwarmgateError):  # Its settings name a variable that is not set.
            program = self._program_of[name] = _program(connector, self._config)
            if program not in self._connectors:
                (self._at_caller if program.starts_at_caller else self._in_own_folder.programs).append(program)
            self._connectors.setdefault(program, {})[name] = None

    def refuse_changes_by(self, name: str, written: Sequence[Path], caller: Path | None) -> None:
        """Raise `CannotStart` if these real paths would let the named connector change another's program."""
        for index in (self._in_own_folder, self._by_caller.setdefault(caller, _Index(self._at_caller, caller))):
            for program in (each for path in written for each in index.overlapping(path)):
                if other := next((each for each in self._connectors[program] if each != name), None):
                    asyncio.run(refuse_changes_to([program.run_by(other, caller)], written))


def _program(connector: CommandConfig | PythonConfig, config: Config) -> _Program:
    if isinstance(connector, CommandConfig):
        command = [filled(each).replace("\0", "") for each in (connector.command, *connector.args)]
    else:
        python = config.path(connector.interpreter) if connector.interpreter else sys.executable
        command = [str(python), "-m", "swarmgate.sdk", str(config.path(connector.python))]
    with suppress(CannotStart):
        if (request := request_of(command)) and request.args:  # A package is the same whatever arguments it gets.
            command = command[: -len(request.args)]
    env = tuple((name, value) for name, template in connector.env.items() if "\0" not in (value := filled(template)))
    folder = connector.folder_for(None, config.path)
    return _Program(tuple(command), env, folder, connector.cwd == "caller", bool(connector.sandbox))
