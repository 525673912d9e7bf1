"""The addresses of a fleet's two stores. Either may hold a password, so neither is ever shown whole."""

import os
import re
import ssl
from collections.abc import Mapping
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import parse_qs, urlsplit

from pydantic import BeforeValidator, SecretStr

from swarmgate.config.pem_files import Kind, PemFile, load_pair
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


def check_redis_files(url: SecretStr) -> None:
    """Raise `SwarmgateError` if a TLS file of the address is unusable, which its driver would report as an outage."""
    options = parse_qs(urlsplit(url.get_secret_value()).query)
    files = {name: PemFile(Path(path), f"Redis's {name} ({path})") for name, (path, *_) in options.items()}
    try:
        if authorities := files.get("ssl_ca_certs"):
            authorities.add_authorities_to(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
        if cert := files.get("ssl_certfile"):
            load_pair(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), cert, files.get("ssl_keyfile", cert))
    except SwarmgateError as error:
        raise SwarmgateError(f"{error}.") from None


def mistake_in_database_files(options: Mapping[str, Any], failure: str) -> str | None:
    """Return what is wrong with a TLS file of the kind that libpq's message speaks of, if anything is.

    This is asked only after a failure, since libpq does without some files and also takes a key in DER.
    """
    kinds: dict[str, Kind] = {"sslrootcert": "certificate", "sslcert": "certificate", "sslkey": "private key"}
    for name, kind in kinds.items():
        path = options.get(name) or os.environ.get(f"PG{name.upper()}", "")
        if kind in failure and os.path.isfile(path):
            try:
                PemFile(Path(path), f"its {name} ({path})").read(kind)
            except SwarmgateError as error:
                return str(error)
    return None


def require_drivers() -> None:
    if missing := [name for name in ("redis", "psycopg") if find_spec(name) is None]:
        raise SwarmgateError(
            f"The settings redis and database need {' and '.join(missing)}. Run: {install_command('fleet')}"
        )
