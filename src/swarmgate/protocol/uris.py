"""Qualified URIs, which name a resource together with its connector.

An agent is given one only where the plain URI would not lead to the right connector. It holds all that is needed to
route it, so it works on any replica and after a restart.
"""

import re

from swarmgate.protocol import apps

WEB = ("https://", "http://")
_QUALIFIED = re.compile(r"(swarmgate://|ui://swarmgate/)([^/]+)/(.+)", re.DOTALL)


def qualified(connector: str, uri: str) -> str:
    """An app's page keeps its scheme, since clients show no other."""
    if uri.startswith(apps.SCHEME):
        return f"ui://swarmgate/{connector}/{uri.removeprefix(apps.SCHEME)}"
    return f"swarmgate://{connector}/{uri}"


def split(uri: str) -> tuple[str | None, str]:
    """The connector that a URI names, if it is qualified, and the URI by which the connector knows the resource."""
    if not (found := _QUALIFIED.fullmatch(uri)):
        return None, uri
    return found[2], (apps.SCHEME if found[1].startswith(apps.SCHEME) else "") + found[3]
