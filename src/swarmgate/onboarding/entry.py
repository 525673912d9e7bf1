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
from swarmgate.onboarding.translate import common_form, is_credential_variable
from swarmgate.protocol.jsonrpc import Json

NAME = "swarmgate"
TOKEN_VARIABLE = "SWARMGATE_TOKEN"
# This lists variables that the bridge gets only to start the gateway with. No child inherits them.
WITHHELD_VARIABLE = "SWARMGATE_WITHHELD"
_MASTER_KEY = "SWARMGATE_MASTER_KEY"  # Importing it from `auth.master_key` would slow the start of every bridge.
_PROXY_VARIABLES = ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"]
_CA_VARIABLES = ["SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"]


def command_line(config: Config, command: str) -> list[str]:
    """Return the command line that runs a `swarmgate` command on this configuration.

    It names Python by its path, as a client's PATH is not the shell's. Without -P, a project's own modules could be
    imported in place of ours.
    """
    return [sys.executable, "-P", "-m", "swarmgate", "-c", str(config.file), command]


def entry_for(client: KnownClient, config: Config, token: str, old: Json) -> Json:
    """Return the entry that connects a client to the gateway. What the user has added to the `old` entry stays."""
    command, *args = command_line(config, "stdio")
    old = common_form(old)
    args += old["args"][old["args"].index("stdio") + 1 :] if old else []
    # The master key is found through XDG_CONFIG_HOME.
    env = old.get("env", {}) | {name: os.environ[name] for name in ["XDG_CONFIG_HOME"] if name in os.environ}
    needed = variables_needed(config)
    credentials = [name for name in needed if is_credential_variable(name)]
    if credentials and client.environment in ("named", "no credentials"):
        env[WITHHELD_VARIABLE] = ",".join(credentials)
    if client.environment == "no credentials":
        env = {name: f"${name}" for name in credentials} | env
    entry: Json = old | {"command": command, "args": args, "env": env | {TOKEN_VARIABLE: token}}
    wait = _longest_call(config)
    match client.name:
        case "codex":  # Codex passes on only the variables that are named, and skips those that are not set.
            passed = old.get("env_vars", [])
            wanted = [*needed, *_PROXY_VARIABLES, *map(str.lower, _PROXY_VARIABLES), *_CA_VARIABLES]
            return (
                entry
                | {"startup_timeout_sec": max(ceil(config.limits.stdio_start), old.get("startup_timeout_sec", 0))}
                | {"tool_timeout_sec": max(wait, old.get("tool_timeout_sec", 0))}
                | {"env_vars": passed + [name for name in dict.fromkeys(wanted) if name not in passed]}
            )
        case "gemini-cli":
            return entry | {"timeout": max(wait * 1000, old.get("timeout", 600_000))}
        case "opencode":
            rest = {key: value for key, value in entry.items() if key not in ("command", "args", "env")}
            own = {"type": "local", "command": [command, *args], "environment": entry["env"]}
            return own | rest | {"timeout": max(wait * 1000, old.get("timeout", 0))}
    return ({"type": "stdio"} if client.name != "claude-desktop" else {}) | entry


def _longest_call(config: Config) -> int:
    """Return how many seconds a client must wait, so that the gateway's timeouts end a call before its own does."""
    timeouts = [rule.timeout or 0 for each in config.connectors.values() for rule in each.tools.values()]
    return ceil(max([config.limits.call_timeout, *timeouts]) + config.limits.stdio_start)


def token_of(entry: Json) -> str:
    return str(common_form(entry).get("env", {}).get(TOKEN_VARIABLE, ""))


def configuration_of(entry: Any) -> Path | None:
    """Return the configuration file that an entry from `entry_for` names, or None for any other entry."""
    match common_form(entry):
        case {"args": ["-P", "-m", "swarmgate", "-c", str(file), "stdio", *_], "env": dict()}:
            return Path(file)
    return None


def is_gateway(server: ClientServer) -> bool:
    match common_form(server.entry):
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
    names = [name for name in names if name not in ("HOME", "PATH", "USER")]
    return [*names, _MASTER_KEY] if _MASTER_KEY in os.environ else names
