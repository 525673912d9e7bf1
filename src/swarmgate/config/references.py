"""`${env:NAME}` and `${secret:NAME}`.

In a `Template` they stay as written until the value is sent, so that a secret is never part of the configuration and
a missing variable costs only the connector that needs it. Any other string has its variables filled in on reading.
"""

import os
import re
from collections.abc import Callable, Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator

from swarmgate.errors import SwarmgateError

SECRET_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}")
_REFERENCE = re.compile(r"\$\$\{|\$\{([^}]*)(\}?)")
_VARIABLE = re.compile(r"[A-Z_]{1,64}")

Lookup = Callable[[str], str]


def _parse(match: re.Match[str]) -> tuple[str, str]:
    source, _, name = (part.strip() for part in match[1].partition(":"))
    if not match[2] or source.lower() not in ("env", "secret") or not SECRET_NAME.fullmatch(name):
        # What follows a stray ${ may be part of a password, so only what looks like a variable is quoted.
        guess = source if match[2] and _VARIABLE.fullmatch(source) and source not in ("ENV", "SECRET") else "NAME"
        raise ValueError(
            f"a reference is written ${{env:{guess}}} or ${{secret:{guess}}}; write $${{ for a literal ${{"
        )
    return source.lower(), name


def references(text: str) -> list[tuple[str, str]]:
    """Return each reference as (source, name). Raises ValueError on a malformed one."""
    return [_parse(match) for match in _REFERENCE.finditer(text) if match[1] is not None]


def environment(name: str, variables: Mapping[str, str] = os.environ) -> str:
    """Return the value of an environment variable, which must be set."""
    try:
        return variables[name]
    except KeyError:
        raise SwarmgateError(f"the environment variable {name} is not set") from None


def fill(text: str, secret: Lookup, variables: Mapping[str, str] = os.environ) -> str:
    """Replace each reference with its value. `secret` looks a name up in the vault."""

    def value(match: re.Match[str]) -> str:
        if match[1] is None:
            return "${"
        source, name = _parse(match)
        return secret(name) if source == "secret" else environment(name, variables)

    return _REFERENCE.sub(value, text) if "${" in text else text


def _template(value: Any) -> Any:
    if isinstance(value, str):
        references(value)
    return value


def _http_url(url: str) -> str:
    if not url.strip().lower().startswith(("http://", "https://", "${")):
        raise ValueError("must start with http:// or https://")
    return url.strip()


Template = Annotated[str, BeforeValidator(_template)]
UrlTemplate = Annotated[Template, AfterValidator(_http_url)]
