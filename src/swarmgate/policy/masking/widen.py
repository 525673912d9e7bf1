"""Output schemas that a masked result still fits."""

from swarmgate.protocol.jsonrpc import Json


def widen(schema: Json) -> Json:
    return {"type": schema["type"]} if "type" in schema else {}
