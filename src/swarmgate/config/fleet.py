"""The addresses of a fleet's two stores. Either may hold a password, so neither is ever shown whole."""

import re
from contextlib import suppress
from importlib.util import find_spec
from typing import Annotated, Any
from urllib.parse import parse_qs, urlsplit

from pydantic import BeforeValidator, SecretStr

from swarmgate.errors import SwarmgateError, install_command

_ESCAPE = "in a password, write / ? # and @ as %2F %3F %23 and %40"
_TLS_FILES = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")


def _url(value: Any, schemes: tuple[str, ...]) -> str | None:
    with suppress(ValueError):  # The error's message would quote the URL.
        scheme, _, rest = str(value).strip().partition("://")
        parts = urlsplit(url := f"{scheme.lower()}://{rest}")
        # An unescaped / ? or # splits a password, and its start would then be shown as the host.
        is_split = "@" in parts.path + parts.query or parts.fragment
        if parts.scheme in schemes and rest and parts.port != 0 and not is_split:
            return url
    return None


def _redis(value: Any) -> str:
    url = _url(value, ("redis", "rediss"))
    if not (url and (parts := urlsplit(url)).hostname and re.fullmatch(r"(/[0-9]+)?/?", parts.path)):
        raise ValueError(f"must be redis://[USER:PASSWORD@]HOST[:PORT][/NUMBER], or rediss:// for TLS; {_ESCAPE}")
    if parse_qs(parts.query, keep_blank_values=True).keys() - set(_TLS_FILES if parts.scheme == "rediss" else ()):
        raise ValueError(f"takes no options after ?, except {', '.join(_TLS_FILES)} with rediss://")
    return url


def _database(value: Any) -> str:
    if url := _url(value, ("postgresql", "postgres")):
        return "postgresql://" + url.partition("://")[2]
    raise ValueError(f"must be postgresql://[USER:PASSWORD@]HOST[:PORT]/DATABASE; {_ESCAPE}")


RedisUrl = Annotated[SecretStr, BeforeValidator(_redis)]
DatabaseUrl = Annotated[SecretStr, BeforeValidator(_database)]


def shown(url: SecretStr) -> str:
    """Return the URL for a message, without its user, password and options."""
    parts = urlsplit(url.get_secret_value())
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def require_drivers() -> None:
    if missing := [name for name in ("redis", "psycopg") if find_spec(name) is None]:
        raise SwarmgateError(
            f"The settings redis and database need {' and '.join(missing)}. Run: {install_command('fleet')}"
        )
