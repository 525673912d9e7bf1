"""The credentials in a connector's settings, in the vault or not."""

import os
import re
from collections.abc import Iterable, Iterator
from urllib.parse import quote

from yarl import URL

from swarmgate.config.connectors import OUTBOUND, ConnectorConfig
from swarmgate.config.references import references

# Every secret is masked wherever it appears, and masking a shorter one would shred ordinary text.
MIN_LENGTH = 6

# Only a name's last word counts: TOKEN_URL and MAX_TOKENS hold no credential.
_CREDENTIAL = re.compile(
    r"(?i)(?:(?:^|[^a-z])(?:key|pat|pass|auth)|apikey|token|secret|password|authorization|cookie)$"
)
_SCHEME = re.compile(r"(?i)^(?:bearer|basic|token) +")


def _templates(config: ConnectorConfig) -> Iterator[tuple[str, str, str]]:
    """Each outbound string as (setting, name, text). An argument's name is the one before it, such as `--token`."""
    for setting, value in config.model_dump(include=set(OUTBOUND), exclude_none=True).items():
        if isinstance(value, dict):
            yield from ((setting, name, text) for name, text in value.items() if isinstance(text, str))
        elif isinstance(value, str):
            yield setting, "", value
        else:
            yield from ((setting, name, text) for name, text in zip(("", *value), value, strict=False))


def secrets_of(config: ConnectorConfig) -> set[str]:
    """The names of the vault secrets that it uses."""
    return {name for _, _, text in _templates(config) for source, name in references(text) if source == "secret"}


def outside_vault(config: ConnectorConfig) -> Iterator[str]:
    """The values that its settings name as credentials, and that come from the environment or stand in a header."""
    for setting, name, text in _templates(config):
        named, used = _CREDENTIAL.search(name), references(text)
        if named and setting == "headers" and not used:
            yield text
        for source, variable in used:
            assigned = re.search(rf"([\w-]+)=\$\{{env:{re.escape(variable)}\}}", text)  # as in --key=… and ?key=…
            if source == "env" and (
                named or _CREDENTIAL.search(variable) or (assigned and _CREDENTIAL.search(assigned[1]))
            ):
                yield os.environ.get(variable, "")


def as_echoed(values: Iterable[str]) -> frozenset[str]:
    """An upstream quotes a credential as it got it: trimmed, without the `Bearer`, or as a URL spells it."""
    plain = {form for value in values for form in (value, _SCHEME.sub("", value.strip())) if len(form) >= MIN_LENGTH}
    return frozenset(plain | {URL(f"?{quote(os.fsencode(form), safe='')}").raw_query_string for form in plain})
