"""Finds the credentials in a connector's settings, whether or not they are in the vault."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import quote, unquote

from yarl import URL

from swarmgate.config.connectors import OUTBOUND, ConnectorConfig
from swarmgate.config.errors import Place
from swarmgate.config.references import references
from swarmgate.masking.url_logins import logins_in_setting

# Every secret is masked wherever it appears, and masking a shorter one would shred ordinary text.
MIN_LENGTH = 6
SCHEME = re.compile(r"(?i)^(?:bearer|basic|token) +")

# Only a name's last word counts: TOKEN_URL and MAX_TOKENS hold no credential, and PWD alone is a folder.
_CREDENTIAL = re.compile(
    r"(?i)(?:(?:^|[^a-z])(?:key|pat|pass|auth|bearer|credentials?)|[^a-z]pwd|(?:api|access|secret|private)key"
    r"|token|secret|passw(?:or)?d|passphrase|authorization|auth.header|cookie|webhook(?:.url)?)[\d_]*$"
)
_ORDINARY = re.compile(r"(?i)(?:^|[^a-z])(?:sort|primary|partition|cache|public|project|space|team|issue).?key$|^-*no-")
# Only this many last characters are searched, since an argument's name is the argument before it, of any length.
_NAME_END = 100
_ASSIGNED = re.compile(r"(?i)(?<![\w-])([\w-]+)(?:=|: *)(?=(?:bearer |basic )?([^&\s]{1,4096}))")
# A DSN may hold a key in place of a user's name, or a password without a scheme, as Go's and Oracle's do.
_IN_A_DSN = re.compile(r"://(\w{20,}+)@|\A(?:jdbc:oracle:\w+:)?\w+[:/](?!/)(\S+)@(?:tcp\(|unix\(|/)")
_REFERENCE = re.compile(r"\$\{[^}]*\}")


def _may_name_credential(name: str) -> bool:
    return bool(_CREDENTIAL.search(name[-_NAME_END:]))


def is_credential(name: str, value: str) -> bool:
    """Return whether a setting holds a credential, going by its name.

    SORT_KEY does not, nor does SSH_KEY with a path.
    """
    is_named = _may_name_credential(name) and not _ORDINARY.search(name)
    return is_named and value.lower() not in ("", "true", "false") and not is_path(value)


def is_path(value: str) -> bool:
    """Return whether a value is a file path. A leading slash is not enough, since a key in base64 can have one."""
    return value.startswith(("~/", "./", "../")) or (value.startswith("/") and ("." in value or os.path.exists(value)))


def templates(config: ConnectorConfig) -> Iterator[tuple[Place, str, str]]:
    """Yield each outbound string as (place, name, text). An argument's name is the one before it, such as `--token`."""
    fixed = {tool: {"fixed": rule.fixed} for tool, rule in config.tools.items() if rule.fixed}
    return _strings(config.model_dump(include=set(OUTBOUND)) | {"tools": fixed}, (), "")


def _strings(value: Any, place: Place, name: str) -> Iterator[tuple[Place, str, str]]:
    if isinstance(value, str):
        yield place, name, value
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _strings(item, (*place, key), key)
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from _strings(item, (*place, index), str(value[index - 1]) if index else "")


def secrets_of(config: ConnectorConfig) -> set[str]:
    """Return the names of the vault secrets that a connector uses."""
    return {name for _, _, text in templates(config) for source, name in references(text) if source == "secret"}


def outside_vault(config: ConnectorConfig, variables: Mapping[str, str] = os.environ) -> Iterator[str]:
    """Yield the credentials that come from the environment, or are written in a header."""
    for place, name, text in templates(config):
        used = references(text)
        if place[0] == "headers" and not used and _may_name_credential(name):
            yield text
        for source, variable in used:
            assigned = re.search(rf"([\w-]+)=\$\{{env:{re.escape(variable)}\}}", text)  # This finds --key=… and ?key=….
            if source != "env":
                continue
            value, is_password = variables.get(variable, ""), f":${{env:{variable}}}@" in text
            if is_password or any(map(_may_name_credential, (name, variable, assigned[1] if assigned else ""))):
                yield value
            yield from _within(value)


def in_environment(variables: Mapping[str, str]) -> Iterator[str]:
    """Yield the credentials among an agent's variables: by their names, and in the URLs and settings that they hold."""
    for name, value in variables.items():
        if name.startswith("BASH_FUNC_"):  # An exported function is code, in which `token=$first` is no credential.
            continue
        if is_credential(name, value):
            yield value
        yield from _within(value)


def _within(value: str) -> Iterator[str]:
    """Yield the credentials in a URL or a connection string."""
    assigned = _ASSIGNED.findall(value.replace(";", " "))
    yield from (each.strip("'\"") for key, each in assigned if is_credential(key, each))
    yield from (login.password for login in logins_in_setting(value))
    yield from (key or password for key, password in _IN_A_DSN.findall(value))


def in_plain_text(config: ConnectorConfig) -> Iterator[tuple[Place, str]]:
    """Yield the literal text in the configuration file that stands where a credential would."""
    for place, name, written in templates(config):
        text = _REFERENCE.sub("${}", written)
        is_its_name = isinstance(place[-1], str) or (name.startswith("-") and "=" not in name)
        if is_its_name and is_credential(name, text) and not text.startswith("-"):
            found = [text]
        else:
            found = [value for key, value in _ASSIGNED.findall(text) if is_credential(key, value)]
            found += [login.password for login in logins_in_setting(text)]
        yield from ((place, each) for each in as_echoed([each for each in found if "${" not in each]))


def as_echoed(values: Iterable[str]) -> frozenset[str]:
    """Return the forms in which an upstream may quote credentials.

    These are the value as sent, trimmed and without `Bearer`, each URL-encoded or not.
    """
    forms = (form for value in values for form in (value, SCHEME.sub("", value.strip()), unquote(value)))
    plain = {form for form in forms if len(form) >= MIN_LENGTH}
    return frozenset(plain | {URL(f"?{quote(os.fsencode(form), safe='')}").raw_query_string for form in plain})
