"""The credentials in a connector's settings, in the vault or not."""

import os
import re
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import quote, unquote

from yarl import URL

from swarmgate.config.connectors import OUTBOUND, ConnectorConfig
from swarmgate.config.errors import Place
from swarmgate.config.references import references

# Every secret is masked wherever it appears, and masking a shorter one would shred ordinary text.
MIN_LENGTH = 6
SCHEME = re.compile(r"(?i)^(?:bearer|basic|token) +")

# Only a name's last word counts: TOKEN_URL and MAX_TOKENS hold no credential, and PWD alone is a folder.
_CREDENTIAL = re.compile(
    r"(?i)(?:(?:^|[^a-z])(?:key|pat|pass|auth|bearer|credentials?)|[^a-z]pwd|(?:api|access|secret|private)key"
    r"|token|secret|passw(?:or)?d|passphrase|authorization|auth.header|cookie|webhook(?:.url)?)[\d_]*$"
)
_ORDINARY = re.compile(r"(?i)(?:^|[^a-z])(?:sort|primary|partition|cache|public|project|space|team|issue).?key$|^-*no-")
_NAME_END = 100  # characters; an argument's name is the argument before it, which can be of any length
_ASSIGNED = re.compile(r"(?i)(?<![\w-])([\w-]+)(?:=|: *)(?=(?:bearer |basic )?([^&\s]{1,4096}))")
_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/@\s]+)@")
_REFERENCE = re.compile(r"\$\{[^}]*\}")


def _may_name_credential(name: str) -> bool:
    return bool(_CREDENTIAL.search(name[-_NAME_END:]))


def is_credential(name: str, value: str) -> bool:
    """Whether its name says so. SORT_KEY does not, and SSH_KEY does not if it holds a path."""
    is_named = _may_name_credential(name) and not _ORDINARY.search(name)
    return is_named and value.lower() not in ("", "true", "false") and not is_path(value)


def is_path(value: str) -> bool:
    """A key in base64 can start with a slash too."""
    return value.startswith(("~/", "./", "../")) or (value.startswith("/") and ("." in value or os.path.exists(value)))


def templates(config: ConnectorConfig) -> Iterator[tuple[Place, str, str]]:
    """Each outbound string as (place, name, text). An argument's name is the one before it, such as `--token`."""
    return _strings(config.model_dump(include=set(OUTBOUND)), (), "")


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
    """The names of the vault secrets that it uses."""
    return {name for _, _, text in templates(config) for source, name in references(text) if source == "secret"}


def outside_vault(config: ConnectorConfig) -> Iterator[str]:
    """The values that may be credentials by their names, and that come from the environment or stand in a header."""
    for place, name, text in templates(config):
        used = references(text)
        if place[0] == "headers" and not used and _may_name_credential(name):
            yield text
        for source, variable in used:
            assigned = re.search(rf"([\w-]+)=\$\{{env:{re.escape(variable)}\}}", text)  # as in --key=… and ?key=…
            if source == "env" and any(map(_may_name_credential, (name, variable, assigned[1] if assigned else ""))):
                yield os.environ.get(variable, "")


def in_plain_text(config: ConnectorConfig) -> Iterator[tuple[Place, str]]:
    """Text in the file that stands where a credential would."""
    for place, name, written in templates(config):
        text = _REFERENCE.sub("${}", written)
        is_its_name = isinstance(place[-1], str) or (name.startswith("-") and "=" not in name)
        if is_its_name and is_credential(name, text) and not text.startswith("-"):
            found = [text]
        else:
            found = [value for key, value in _ASSIGNED.findall(text) if is_credential(key, value)]
            found += _URL_PASSWORD.findall(text)
        yield from ((place, each) for each in as_echoed([each for each in found if "${" not in each]))


def as_echoed(values: Iterable[str]) -> frozenset[str]:
    """An upstream quotes a credential as it got it or read it: trimmed, without the `Bearer`, URL-encoded or not."""
    forms = (form for value in values for form in (value, SCHEME.sub("", value.strip()), unquote(value)))
    plain = {form for form in forms if len(form) >= MIN_LENGTH}
    return frozenset(plain | {URL(f"?{quote(os.fsencode(form), safe='')}").raw_query_string for form in plain})
