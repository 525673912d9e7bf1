"""Names what differs between MCP's revisions, and adapts messages from one era to the other.

The *modern* era is revision 2026-07-28, in which each request stands alone. The *legacy* era has sessions.
"""

from swarmgate import __version__
from swarmgate.protocol import delegation
from swarmgate.protocol.jsonrpc import Json, encode

MODERN = "2026-07-28"
LEGACY = ("2025-11-25", "2025-06-18", "2025-03-26")
OLD_SSE = "2024-11-05"
BATCHING = "2025-03-26"  # This is the only revision with JSON-RPC batches.

MCP_KEYS = "io.modelcontextprotocol/"
PROTOCOL_VERSION = MCP_KEYS + "protocolVersion"
CLIENT_CAPABILITIES = MCP_KEYS + "clientCapabilities"
CLIENT_INFO = MCP_KEYS + "clientInfo"
LOG_LEVEL = MCP_KEYS + "logLevel"
SERVER_INFO = MCP_KEYS + "serverInfo"
SUBSCRIPTION_ID = MCP_KEYS + "subscriptionId"
OWN_KEYS = "dev.swarmgate/"
AGENT = "dev.swarmgate/agent"
STATE = "dev.swarmgate/state"
HANDOFF = "dev.swarmgate/handoff"
GATE = "dev.swarmgate/gate"
PAGE = "dev.swarmgate/page"
ERROR = "dev.swarmgate/error"
# A connector on the SDK declares this capability. In `_meta` it holds its prefix and masking rules.
SDK = "dev.swarmgate/sdk"
# This lists the fields that a tool's result may show, so that the lockfile notices a new one.
FIELDS = "dev.swarmgate/fields"

# These keys of `_meta` describe one hop. The gateway reads them and writes its own.
HOP_KEYS = frozenset(
    {PROTOCOL_VERSION, CLIENT_CAPABILITIES, CLIENT_INFO, LOG_LEVEL, AGENT, "progressToken", "traceparent", "tracestate"}
    | {delegation.META, SDK}
)

IMPLEMENTATION = {"name": "swarmgate", "version": __version__}
# What a token sees is its own, and a cached read would never reach the gateway's budget or record.
NOT_CACHED = {"ttlMs": 0, "cacheScope": "private"}
LOG_LEVELS = ("debug", "info", "notice", "warning", "error", "critical", "alert", "emergency")

# This maps each request that a server may make of a client to the capability that it needs.
INPUT_METHODS = {"elicitation/create": "elicitation", "sampling/createMessage": "sampling", "roots/list": "roots"}

# This maps each flag of `subscriptions/listen` to the notification that it asks for.
LIST_CHANGES = {
    "toolsListChanged": "notifications/tools/list_changed",
    "promptsListChanged": "notifications/prompts/list_changed",
    "resourcesListChanged": "notifications/resources/list_changed",
}
RESOURCE_UPDATED = "notifications/resources/updated"
PROGRESS = "notifications/progress"
LOG_MESSAGE = "notifications/message"
CANCELLED = "notifications/cancelled"


def missing_capabilities(requests: dict[str, Json], declared: Json) -> Json:
    """Return the capabilities that input requests need and the client did not declare."""
    missing: Json = {}
    for request in requests.values():
        name, params = INPUT_METHODS[request["method"]], request.get("params")
        has, part = declared.get(name), _part_needed(name, params if isinstance(params, dict) else {})
        parts = {key for key, value in has.items() if value is not None} if isinstance(has, dict) else set()
        if part == "form" and "url" not in parts:  # An empty capability stands for forms.
            part = None
        if has is None or (part and part not in parts):
            missing.setdefault(name, {}).update({part: {}} if part else {})
    return missing


def _part_needed(name: str, params: Json) -> str | None:
    if name == "elicitation":
        return "url" if params.get("mode") == "url" else "form"
    return "tools" if name == "sampling" and (params.get("tools") or params.get("toolChoice")) else None


def retry_identity(method: str, params: Json) -> tuple[object, ...]:
    """Return the parts of a modern request that its retry, which brings the client's answers, must repeat."""
    return method, params.get("name"), params.get("uri"), params.get("arguments") or {}


def legacy_question(request: Json, question_id: str) -> Json:
    """Return a request's params for a legacy client, which refuses a URL elicitation without an `elicitationId`."""
    params: Json = request.get("params") or {}
    return {"elicitationId": question_id, **params} if params.get("mode") == "url" else params


def passes_level(level: object, threshold: str | None) -> bool:
    return threshold is not None and level in LOG_LEVELS[LOG_LEVELS.index(threshold) :]


def legacy_tool(tool: Json) -> Json:
    """Drop an output schema that is not for an object, because one such schema fails a legacy client's whole list."""
    schema = tool.get("outputSchema")
    if isinstance(schema, dict) and schema.get("type") == "object":
        return tool
    return {key: value for key, value in tool.items() if key != "outputSchema"}


def legacy_result(result: Json) -> Json:
    """Turn structured output that is not an object into text, because a legacy client accepts only objects."""
    if "structuredContent" not in result or isinstance(structured := result["structuredContent"], dict):
        return result
    result = {key: value for key, value in result.items() if key != "structuredContent"}
    if structured is not None and not result.get("content"):
        result["content"] = [{"type": "text", "text": encode(structured).decode()}]
    return result
