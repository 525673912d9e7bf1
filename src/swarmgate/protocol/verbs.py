"""Whether a tool only reads."""

from swarmgate.config.policy import Verb
from swarmgate.protocol.jsonrpc import Json


def verb_of(tool: Json) -> Verb:
    """A tool that says nothing is a mutation, as in MCP's own defaults."""
    hints = tool.get("annotations")
    if not isinstance(hints, dict):
        return "mutation"
    if hints.get("readOnlyHint") is True:
        return "query"
    return "action" if hints.get("destructiveHint") is False else "mutation"


def annotations_for(verb: Verb) -> Json:
    return {"readOnlyHint": verb == "query", "destructiveHint": verb == "mutation"}
