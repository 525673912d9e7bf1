"""Fills secrets and variables into the URL of an MCP server or an A2A agent."""

import re
from urllib.parse import quote

from yarl import URL

from swarmgate.auth.vault import Vault

# In these parts of a URL a reference stands for one value: the user and password, and each value in the query.
_VALUES = re.compile(r"(?<=://)[^/?@]*(?=@)|(?<==)[^&#]*")
_REFERENCE = re.compile(r"(?<!\$)\$\{[^}]*\}")


def filled_url(template: str, vault: Vault) -> URL:
    """Fill in a URL's references. Values are percent-encoded, or a `+`, `&` or `/` in a key would change the URL."""

    def encoded(part: re.Match[str]) -> str:
        return _REFERENCE.sub(lambda reference: quote(vault.fill(reference[0]), safe=""), part[0])

    return URL(vault.fill(_VALUES.sub(encoded, template)))
