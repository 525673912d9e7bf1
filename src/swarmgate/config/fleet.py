"""The addresses of a fleet's two stores. Either may hold a password, so neither is ever shown whole."""

from contextlib import suppress
from importlib.util import find_spec
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import BeforeValidator, SecretStr

from swarmgate.errors import SwarmgateError

_ESCAPE = "in a password, write / ? # and @ as %2F %3F %23 and %40"


def _url(value: Any, schemes: tuple[str, ...]) -> str | None:
    with suppress(ValueError):  # its message quotes the URL
        scheme, _, rest = str(value).strip().partition("://")
        parts = urlsplit(url := f"{scheme.lower()}://{rest}")
        if parts.scheme in schemes and rest and parts.port != 0 and "@" not in parts.path and not parts.fragment:
            return url
    return None


def _redis(value: Any) -> str:
    url = _url(value, ("redis", "rediss"))
    if url and (parts := urlsplit(url)).hostname and not parts.path.strip("/0123456789"):
        return url
    raise ValueError(f"must be redis://[USER:PASSWORD@]HOST[:PORT][/NUMBER], or rediss:// for TLS; {_ESCAPE}")


def _database(value: Any) -> str:
    if url := _url(value, ("postgresql", "postgres")):
        return "postgresql://" + url.partition("://")[2]
    raise ValueError(f"must be postgresql://[USER:PASSWORD@]HOST[:PORT]/DATABASE; {_ESCAPE}")


RedisUrl = Annotated[SecretStr, BeforeValidator(_redis)]
DatabaseUrl = Annotated[SecretStr, BeforeValidator(_database)]


def shown(url: SecretStr) -> str:
    """Without the user, the password and the options."""
    parts = urlsplit(url.get_secret_value())
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def require_drivers() -> None:
    if missing := [name for name in ("redis", "psycopg") if find_spec(name) is None]:
        raise SwarmgateError(
            f"The settings redis and database need {' and '.join(missing)}. Run: pip install 'swarmgate[fleet]'"
        )
