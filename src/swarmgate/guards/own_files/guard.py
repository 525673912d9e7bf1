"""Refuses a call to a local server whose arguments lead to one of the gateway's own files."""

import asyncio
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from platformdirs import user_config_path

from swarmgate.auth.master_key import key_file
from swarmgate.catalogue.entries import CatalogueEntry
from swarmgate.config.connectors import ChildConfig, CommandConfig
from swarmgate.config.models import Config
from swarmgate.guards.lockfile.file import FILE_NAME as LOCKFILE
from swarmgate.guards.own_files.arguments import PathArgument, paths_in, takes_whole_folders
from swarmgate.guards.own_files.places import OwnFiles, destinations, spellings
from swarmgate.pipeline.call import TOOL_CALL, Call
from swarmgate.pipeline.guard import Guard, MayWait
from swarmgate.protocol.refusal import Code, Refusal


@dataclass(frozen=True)
class _Checked:
    """A call's paths, and the client's roots that they were checked against."""

    paths: list[PathArgument]
    roots: list[Path]


class OwnFilesGuard(Guard):
    def __init__(self) -> None:
        self._local: set[str] = set()  # A removed connector stays here, for its last calls.
        self._tls: dict[Path, str] = {}  # A replaced pair stays here, as it is valid until it expires.

    def configure(self, config: Config) -> None:
        self._config = config
        self._local |= {name for name, each in config.connectors.items() if isinstance(each, ChildConfig)}
        self._files = {
            config.file: "configuration",
            config.path(LOCKFILE): "lockfile",
            config.path(config.data_dir): "data folder",
            key_file(): "master key",
            user_config_path("swarmgate"): "settings folder",  # Its notes tell commands which gateway to use.
        }
        if config.tls:
            pair = {config.path(config.tls.cert): "TLS certificate", config.path(config.tls.key): "TLS key"}
            # A renewal points certbot's links at new files, while the gateway serves the old ones until a reload.
            self._tls |= {Path(os.path.realpath(path)): what for path, what in pair.items()}
            self._files |= pair
        self._files |= self._tls

    def applies_to(self, tool: CatalogueEntry) -> bool:
        return tool.connector in self._local

    def validate(self, call: Call) -> MayWait:
        arguments = call.arguments if call.method == TOOL_CALL else {"uri": call.params.get("uri"), **call.arguments}
        if not (paths := list(paths_in(call.tool.own_name, arguments))):
            return None
        checked = call.state[_Checked] = _Checked(paths, _roots(call))
        return asyncio.to_thread(self._check, call, checked)

    def recheck(self, call: Call) -> None:
        """A child that was started for this call has only now been told the client's roots."""
        if (checked := call.state.get(_Checked)) and (roots := _roots(call)) != checked.roots:
            self._check(call, _Checked(checked.paths, roots))

    def _check(self, call: Call, checked: _Checked) -> None:
        if not (call.backend and isinstance(settings := call.backend.connector.config, ChildConfig)):
            return
        own, homes = OwnFiles(self._files), _homes(call, settings)
        folders = {*self._folders(call, settings, homes), *checked.roots}
        # One argument may be the folder that another is relative to, as with a repository and its files.
        declared = call.tool.input_schema.get("properties")
        for name, value, _ in checked.paths:
            if isinstance(declared, dict) and name in declared and call.arguments.get(name) == value:
                folders |= set(_existing_folders(value, homes, folders))
        takes_folders = takes_whole_folders(call.tool.own_name, call.arguments)
        for name, value, is_subject in dict.fromkeys(checked.paths):
            for place in (each for path in spellings(value, homes) for each in destinations(path, folders)):
                if what := own.reached_by(place):
                    raise _refusal(name, f"leads to the gateway's {what}")
                if takes_folders and is_subject and (what := own.held_by(place)):
                    raise _refusal(name, f"is a folder that holds the gateway's {what}")

    def _folders(self, call: Call, settings: ChildConfig, homes: set[str]) -> Iterator[Path]:
        """The folders that a server may resolve a path against: its own, its `root`, and those in its `args`."""
        yield (start := settings.folder_for(call.agent.folder, self._config.path))
        if "root" in settings.model_fields_set:
            yield (
                start / os.path.expanduser(settings.root)
                if settings.cwd == "caller"
                else self._config.path(settings.root)
            )
        for argument in settings.args if isinstance(settings, CommandConfig) else ():
            for text in {argument, argument.partition("=")[2]} - {""}:
                yield from _existing_folders(text, homes, {start})


def _existing_folders(text: str, homes: set[str], folders: set[Path]) -> list[Path]:
    places = (place for path in spellings(text, homes) for place in destinations(path, folders))
    return [Path(place) for place in places if os.path.isdir(place)]


def _homes(call: Call, settings: ChildConfig) -> set[str]:
    inherited = call.agent.workspace.environment if call.agent.workspace else {}
    return {home for variables in (settings.env, inherited) if (home := variables.get("HOME"))} | {str(Path.home())}


def _roots(call: Call) -> list[Path]:
    return call.backend.connector.roots_of(call.agent) if call.backend else []


def _refusal(argument: str, why: str) -> Refusal:
    return Refusal(
        Code.FORBIDDEN,
        f"{f'The argument {argument}' if len(argument) <= 100 else 'An argument'} {why}, which no tool may touch.",
        "Nothing was sent. Do not try another way to it. If you meant another file of that name, give its full path.",
    )
