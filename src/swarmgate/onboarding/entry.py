"""The entry in a client's file that runs the bridge."""

import os
import sys
from math import ceil
from pathlib import Path
from typing import Any

from swarmgate.config.connectors import OUTBOUND
from swarmgate.config.models import Config
from swarmgate.config.references import references
from swarmgate.onboarding.client_file import ClientServer
from swarmgate.onboarding.clients import KnownClient
from swarmgate.protocol.jsonrpc import Json

NAME = "swarmgate"
TOKEN_VARIABLE = "SWARMGATE_TOKEN"
_MASTER_KEY = "SWARMGATE_MASTER_KEY"


def command_line(config: Config, command: str) -> list[str]:
    """Return the command line that runs a `swarmgate` command on this configuration.

    It names Python by its path, as a client's PATH is not the shell's. Without -P, a project's own modules could be
    imported in place of ours.
    """
    return [sys.executable, "-P", "-m", "swarmgate", "-c", str(config.file), command]


def entry_for(client: KnownClient, config: Config, token: str, old: Json) -> Json:
    """Return the entry that connects a client to the gateway. What the user has added to the `old` entry stays."""
    command, *args = command_line(config, "stdio")
    args += old["args"][old["args"].index("stdio") + 1 :] if old else []
    # The master key is found through XDG_CONFIG_HOME.
    env = {name: os.environ[name] for name in ["XDG_CONFIG_HOME"] if name in os.environ}
    entry = old | {"command": command, "args": args, "env": old.get("env", {}) | env | {TOKEN_VARIABLE: token}}
    if client.name == "codex":  # Codex waits only ten seconds, and passes on only the variables that are named.
        passed = old.get("env_vars", [])
        passed = passed + [name for name in variables_needed(config) if name not in passed]
        return (
            {"startup_timeout_sec": ceil(config.limits.stdio_start)} | entry | ({"env_vars": passed} if passed else {})
        )
    return ({"type": "stdio"} if client.name != "claude-desktop" else {}) | entry


def configuration_of(entry: Any) -> Path | None:
    """Return the configuration file that an entry from `entry_for` names, or None for any other entry."""
    match entry:
        case {"args": ["-P", "-m", "swarmgate", "-c", str(file), "stdio", *_], "env": dict()}:
            return Path(file)
    return None


def is_gateway(server: ClientServer) -> bool:
    match server.entry:
        case {"command": command, "args": list(args)}:
            return "stdio" in args and any(Path(str(word)).name == NAME for word in (command, *args))
    return server.name == NAME


def needs(settings: Any, source: str) -> list[str]:
    """Return the name in each `${source:NAME}` in a connector's settings."""
    if isinstance(settings, str):
        return [name for each, name in references(settings) if each == source]
    parts = settings.values() if isinstance(settings, dict) else settings if isinstance(settings, list | tuple) else ()
    return sorted({name for part in parts for name in needs(part, source)})


def variables_needed(config: Config) -> list[str]:
    """Return the variables that a gateway must find in its environment when the client starts it."""
    names = needs([each.model_dump(include=set(OUTBOUND)) for each in config.connectors.values()], "env")
    return [name for name in names if name not in ("HOME", "PATH", "USER")] + [_MASTER_KEY] * (
        _MASTER_KEY in os.environ
    )
