"""Translates a server's entry in a client's file into the settings of a connector."""

import io
import json
import os
import shlex
from math import ceil
from pathlib import Path
from typing import Annotated, Any

from dotenv import dotenv_values
from pydantic import AliasChoices, BaseModel, BeforeValidator, Field, PositiveFloat, ValidationError

from swarmgate.auth.credentials import is_credential
from swarmgate.errors import SwarmgateError
from swarmgate.onboarding.client_file import ClientServer
from swarmgate.onboarding.clients import KnownClient
from swarmgate.onboarding.files import TextFile
from swarmgate.onboarding.variables import NOT_CARRIED, CannotCarry, Variables, literal
from swarmgate.protocol.jsonrpc import Json

# A connector needs none of these keys: the transport is detected, and the client still asks before a call.
_NEEDLESS = {"type", "transport", "disabled", "enabled", "description", "gallery", "version", "autoApprove"}
_NEEDLESS |= {"name", "required", "supports_parallel_tool_calls", "alwaysLoad"}
# `connect` carries these over, since they belong to one client.
_NEEDLESS |= {"trust", "tools", "default_tools_approval_mode"}
_TIMEOUT_IN_MS = ("claude-code", "gemini-cli", "opencode")

Text = Annotated[str, BeforeValidator(lambda value: str(value).lower() if isinstance(value, int | float) else value)]


def _named(value: Any) -> Any:
    return {"name": value} if isinstance(value, str) else value


class _SignIn(BaseModel):
    client_id: str = Field("", validation_alias=AliasChoices("client_id", "clientId", "CLIENT_ID"))
    scopes: list[str] | str = Field([], validation_alias=AliasChoices("scopes", "scope"))
    enabled: bool = True


class _PassedVariable(BaseModel):
    name: str
    source: str = "local"


class _Entry(BaseModel, extra="allow"):
    """The keys of all the clients together."""

    command: str = ""
    args: list[Text] = []
    env: dict[str, Text | None] = {}
    env_file: str = Field("", alias="envFile")
    env_vars: list[Annotated[_PassedVariable, BeforeValidator(_named)]] = []
    cwd: str = ""
    url: str = Field("", validation_alias=AliasChoices("httpUrl", "url", "serverUrl"))
    headers: dict[str, Text] = Field({}, validation_alias=AliasChoices("headers", "http_headers"))
    env_http_headers: dict[str, str] = {}
    bearer_token_env_var: str = ""
    oauth: _SignIn | bool = False
    auth: _SignIn | str = ""
    scopes: list[str] = []
    oauth_resource: str = ""
    enabled_tools: list[str] | None = Field(None, validation_alias=AliasChoices("enabled_tools", "includeTools"))
    disabled_tools: list[str] = Field(
        [], validation_alias=AliasChoices("disabled_tools", "disabledTools", "excludeTools")
    )
    tool_timeout_sec: PositiveFloat | None = Field(None, allow_inf_nan=False)
    startup_timeout_sec: float = Field(0, allow_inf_nan=False)
    startup_timeout_ms: float = Field(0, allow_inf_nan=False)


def translate(server: ClientServer, folder: Path, notes: list[str]) -> Json:
    """Return the connector's settings for a configuration in `folder`, or raise `SwarmgateError` with the reason."""
    entry, variables = _read(server), Variables(server, notes)
    if bool(entry.command.strip()) == bool(entry.url.strip()):
        raise SwarmgateError("it needs either a command or a url")
    if unknown := sorted(set(entry.model_extra or ()) - _NEEDLESS):
        notes.append(NOT_CARRIED + ", ".join(unknown))
    if entry.url.strip():
        settings = _remote(entry, variables)
    else:
        inherits = _inherits(entry, server.file.client)
        settings = _child(entry, variables, inherits)
        settings |= {"cwd": _start(entry, server, variables, folder), "inherit_env": "caller" if inherits else ""}
    settings |= {"projects": [literal(str(server.project))] if server.project else [], "tools": _tools(entry)}
    return {key: value for key, value in settings.items() if value}


def tool_filter(server: ClientServer) -> tuple[list[str] | None, list[str]]:
    """Return the only tools that the entry switches on, if it lists them, and those that it switches off."""
    entry = _read(server)
    return entry.enabled_tools, entry.disabled_tools


def startup_notes(server: ClientServer, limit: float) -> list[str]:
    """Name a startup timeout of Codex that is longer than `limit`, the seconds that the gateway gives every child."""
    entry = _read(server)
    wanted = entry.startup_timeout_sec or entry.startup_timeout_ms / 1000
    if wanted <= limit or not entry.command:
        return []
    return [f"{NOT_CARRIED}its startup timeout; set limits.stdio_start to {ceil(wanted)}s or more"]


def passed_variables(server: ClientServer) -> list[str]:
    """Return the variables that Codex is told to pass to a server."""
    return [each.name for each in _read(server).env_vars]


def common_form(entry: Any) -> Any:
    """Write an entry of opencode, whose `command` is a list, with the keys that the other clients use."""
    match entry:
        case {"command": [command, *args], **rest}:
            env = rest.pop("environment", None)
            return {"command": command, "args": args} | rest | ({} if env is None else {"env": env})
    return entry


def _read(server: ClientServer) -> _Entry:
    if not isinstance(server.entry, dict):
        raise SwarmgateError("it is not an object")
    given = {key: value for key, value in common_form(server.entry).items() if value is not None}
    in_ms = "timeout" in given and server.file.client and server.file.client.name in _TIMEOUT_IN_MS
    if in_ms:
        given["tool_timeout_sec"] = given.pop("timeout")
    if "\\u0000" in json.dumps(given, default=str).replace("\\\\", ""):
        raise SwarmgateError("it holds a NUL character, which no command line, path or header can")
    try:
        entry = _Entry.model_validate(given)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        raise SwarmgateError(f"{'.'.join(map(str, error['loc']))}: {error['msg'].lower()}") from None
    if in_ms and entry.tool_timeout_sec:
        entry.tool_timeout_sec /= 1000
    if entry.enabled_tools:  # Gemini CLI ignores what follows a name in parentheses.
        entry.enabled_tools = [name.partition("(")[0] for name in entry.enabled_tools]
    return entry


def _start(entry: _Entry, server: ClientServer, variables: Variables, folder: Path) -> str:
    """Return the `cwd` setting, which is empty for the configuration's own folder."""
    kind = server.file.client.kind if server.file.client else None
    written = Path(os.path.expanduser(variables.template(entry.cwd)))
    if written == Path() and (kind == "terminal" or (kind == "editor" and not server.project)):
        return "caller"
    if variables.follows_project and entry.cwd:
        if not written.is_absolute() and not str(written).startswith("${"):
            raise CannotCarry("its cwd starts from the open project, which the gateway cannot follow")
        if any(f"${{{name}" in str(server.entry) for name in ("workspace", "CLAUDE_PROJECT_DIR")):
            raise CannotCarry("it names the open project but starts elsewhere, which the gateway cannot follow")
    start = written if str(written).startswith("${env:") else variables.workspace / written
    return str(start) if (entry.cwd or server.project) and start.resolve() != folder.resolve() else ""


def _inherits(entry: _Entry, client: KnownClient | None) -> bool:
    if client is None or client.environment == "none":
        return False
    return client.environment != "named" or not all(is_credential_variable(each.name) for each in entry.env_vars)


def is_credential_variable(name: str) -> bool:
    """Say whether a variable's name alone suggests that it holds a credential."""
    return is_credential(name, "q7Xk2mP9vL4nR8sT")


def _remote(entry: _Entry, variables: Variables) -> Json:
    headers = {name: variables.template(value) for name, value in entry.headers.items()}
    headers |= {name: f"${{env:{variable}}}" for name, variable in entry.env_http_headers.items()}
    if entry.bearer_token_env_var:
        headers["Authorization"] = f"Bearer ${{env:{entry.bearer_token_env_var}}}"
    settings: Json = {"url": variables.template(entry.url.strip()), "headers": headers}
    if isinstance(entry.auth, str) and entry.auth not in ("", "oauth"):
        raise CannotCarry(f"only the client can sign in with auth = {entry.auth!r}")
    sign_in = next((each for each in (entry.oauth, entry.auth) if isinstance(each, _SignIn)), None)
    is_asked = sign_in.enabled if sign_in else bool(entry.auth or entry.scopes or entry.oauth_resource)
    if is_asked and "authorization" not in map(str.lower, headers):
        sign_in = sign_in or _SignIn.model_validate({})
        scopes = entry.scopes or sign_in.scopes
        login = {
            "grant": "login",
            "client_id": variables.template(sign_in.client_id),
            "scopes": scopes.split() if isinstance(scopes, str) else scopes,
            "resource": literal(entry.oauth_resource),
        }
        settings["oauth"] = {key: value for key, value in login.items() if value}
    return settings


def _child(entry: _Entry, variables: Variables, inherits: bool) -> Json:
    if remote := [each.name for each in entry.env_vars if each.source != "local"]:
        raise CannotCarry(f"it takes {', '.join(remote)} from another machine")
    # A setting such as AWS_PROFILE is inherited, so it may differ between agents or be unset.
    names = [each.name for each in entry.env_vars if not inherits or is_credential_variable(each.name)]
    env = {name: f"${{env:{name}}}" for name in names}
    if entry.env_file:
        if not (path := variables.workspace / variables.template(entry.env_file)).is_file():
            raise SwarmgateError(f"its envFile {path} does not exist")
        values = dotenv_values(stream=io.StringIO(TextFile.read(path).text), interpolate=False)
        env |= {name: literal(value) for name, value in values.items() if value is not None}
    env |= {name: variables.template(value) for name, value in entry.env.items() if value is not None}
    command, *words = _words(entry.command.strip())
    args = [variables.template(each, own=frozenset(env)) for each in (*words, *entry.args)]
    return {"command": variables.template(command), "args": args, "env": env}


def _words(command: str) -> list[str]:
    """Split a command into words. Cursor accepts a whole command line, but a program's path can hold spaces too."""
    first = command.split()[0]
    is_cut_path = "/" in first and first[0] not in "\"'" and not os.path.isfile(os.path.expanduser(first))
    if first == command or is_cut_path or os.path.isfile(command):
        return [command]
    try:
        return shlex.split(command)
    except ValueError:
        raise SwarmgateError("its command has a quote that is not closed") from None


def _tools(entry: _Entry) -> dict[str, Json]:
    """Return the rules that carry over the client's timeout, and hide the tools that were switched off."""
    every: Json = {"timeout": f"{entry.tool_timeout_sec:.12g}s"} if entry.tool_timeout_sec else {}
    every |= {} if entry.enabled_tools is None else {"hidden": True}
    rules = {"*": every} if every else {}
    rules |= {name: {"hidden": False} for name in entry.enabled_tools or ()}
    return rules | {name: {"hidden": True} for name in entry.disabled_tools}
