"""What an HTTP method says about a tool."""

from swarmgate.catalogue.verbs import annotations_for
from swarmgate.protocol.jsonrpc import Json


def hints_for(method: str) -> Json:
    if method in ("GET", "HEAD", "OPTIONS"):
        return annotations_for("query")
    return annotations_for("action" if method == "POST" else "mutation")
