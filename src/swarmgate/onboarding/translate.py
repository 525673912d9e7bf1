"""Translates a server's entry in a client's file into the settings of a connector."""

import io
import os
import shlex
from pathlib import Path
from typing import Annotated, Any

from dotenv import dotenv_values
from pydantic import AliasChoices, BaseModel, BeforeValidator, Field, PositiveFloat, ValidationError

from swarmgate.errors import SwarmgateError
from swarmgate.onboarding.client_file import ClientServer
from swarmgate.onboarding.files import TextFile
from swarmgate.onboarding.variables import Variables, literal
from swarmgate.protocol.jsonrpc import Json

# A connector needs none of these keys: the transport is detected, and the client still asks before a call.
_NEEDLESS = {"type", "transport", "disabled", "enabled", "description", "gallery", "version", "autoApprove"}

Text = Annotated[str, BeforeValidator(lambda value: str(value).lower() if isinstance(value, int | float) else value)]


class _SignIn(BaseModel):
    client_id: str = Field("", validation_alias=AliasChoices("client_id", "clientId", "CLIENT_ID"))


class _Entry(BaseModel, extra="allow"):
    """The keys of all the clients together."""

    command: str = ""
    args: list[Text] = []
    env: dict[str, Text | None] = {}
    env_file: str = Field("", alias="envFile")
    env_vars: list[str] = []
    cwd: str = ""
    url: str = Field("", validation_alias=AliasChoices("url", "serverUrl"))
    headers: dict[str, Text] = Field({}, validation_alias=AliasChoices("headers", "http_headers"))
    env_http_headers: dict[str, str] = {}
    bearer_token_env_var: str = ""
    oauth: _SignIn | None = Field(None, validation_alias=AliasChoices("oauth", "auth"))
    enabled_tools: list[str] | None = None
    disabled_tools: list[str] = Field([], validation_alias=AliasChoices("disabled_tools", "disabledTools"))
    tool_timeout_sec: PositiveFloat | None = None


def translate(server: ClientServer, folder: Path, notes: list[str]) -> Json:
    """Return the connector's settings for a configuration in `folder`, or raise `SwarmgateError` with the reason."""
    entry, variables = _read(server.entry), Variables(server.file, notes)
    if bool(entry.command.strip()) == bool(entry.url.strip()):
        raise SwarmgateError("it needs either a command or a url")
    if unknown := sorted(set(entry.model_extra or ()) - _NEEDLESS):
        notes.append(f"not carried over: {', '.join(unknown)}")
    if entry.url.strip():
        settings = _remote(entry, variables)
    else:
        settings = _child(entry, variables)
        start = variables.workspace / Path(variables.template(entry.cwd)).expanduser()
        if (entry.cwd or server.file.project) and start.resolve() != folder.resolve():
            settings["cwd"] = str(start)
    return {key: value for key, value in (settings | {"tools": _tools(entry)}).items() if value}


def _read(entry: Any) -> _Entry:
    if not isinstance(entry, dict):
        raise SwarmgateError("it is not an object")
    try:
        return _Entry.model_validate({key: value for key, value in entry.items() if value is not None})
    except ValidationError as invalid:
        error = invalid.errors()[0]
        raise SwarmgateError(f"{'.'.join(map(str, error['loc']))}: {error['msg'].lower()}") from None


def _remote(entry: _Entry, variables: Variables) -> Json:
    headers = {name: variables.template(value) for name, value in entry.headers.items()}
    headers |= {name: f"${{env:{variable}}}" for name, variable in entry.env_http_headers.items()}
    if entry.bearer_token_env_var:
        headers["Authorization"] = f"Bearer ${{env:{entry.bearer_token_env_var}}}"
    settings: Json = {"url": variables.template(entry.url.strip()), "headers": headers}
    if entry.oauth:
        client_id = variables.template(entry.oauth.client_id)
        settings["oauth"] = {"grant": "login"} | ({"client_id": client_id} if client_id else {})
    return settings


def _child(entry: _Entry, variables: Variables) -> Json:
    env = {name: f"${{env:{name}}}" for name in entry.env_vars}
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
    every: Json = {"timeout": f"{entry.tool_timeout_sec:g}s"} if entry.tool_timeout_sec else {}
    every |= {} if entry.enabled_tools is None else {"hidden": True}
    rules = {"*": every} if every else {}
    rules |= {name: {"hidden": False} for name in entry.enabled_tools or ()}
    return rules | {name: {"hidden": True} for name in entry.disabled_tools}
