"""What differs between protocol revisions: versions, `_meta` keys and capabilities."""

from swarmgate import __version__
from swarmgate.protocol import delegation
from swarmgate.protocol.jsonrpc import Json, encode

MODERN = "2026-07-28"
LEGACY = ("2025-11-25", "2025-06-18", "2025-03-26")
OLD_SSE = "2024-11-05"
BATCHING = "2025-03-26"  # the one revision with JSON-RPC batches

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
SDK = "dev.swarmgate/sdk"  # the capability of a connector on the SDK, and in `_meta` its prefix and masking rules
FIELDS = "dev.swarmgate/fields"  # what a tool's result may show, so that the lockfile notices a new one

# Keys of `_meta` that describe one hop. The gateway reads them and writes its own.
HOP_KEYS = frozenset(
    {PROTOCOL_VERSION, CLIENT_CAPABILITIES, CLIENT_INFO, LOG_LEVEL, AGENT, "progressToken", "traceparent", "tracestate"}
    | {delegation.META, SDK}
)

IMPLEMENTATION = {"name": "swarmgate", "version": __version__}
LOG_LEVELS = ("debug", "info", "notice", "warning", "error", "critical", "alert", "emergency")

# What a server may ask of a client, and the capability that the client must have declared.
INPUT_METHODS = {"elicitation/create": "elicitation", "sampling/createMessage": "sampling", "roots/list": "roots"}

# A `subscriptions/listen` flag and the notification that it asks for.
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
    """The capabilities that input requests need and the client did not declare."""
    missing: Json = {}
    for request in requests.values():
        name, params = INPUT_METHODS[request["method"]], request.get("params")
        has, part = declared.get(name), _part_needed(name, params if isinstance(params, dict) else {})
        parts = {key for key, value in has.items() if value is not None} if isinstance(has, dict) else set()
        if part == "form" and "url" not in parts:  # an empty capability stands for forms
            part = None
        if has is None or (part and part not in parts):
            missing.setdefault(name, {}).update({part: {}} if part else {})
    return missing


def _part_needed(name: str, params: Json) -> str | None:
    if name == "elicitation":
        return "url" if params.get("mode") == "url" else "form"
    return "tools" if name == "sampling" and (params.get("tools") or params.get("toolChoice")) else None


def legacy_question(request: Json, question_id: str) -> Json:
    """Its params. Only 2025-11-25 has `elicitationId`, and its clients refuse a URL without one."""
    params: Json = request.get("params") or {}
    return {"elicitationId": question_id, **params} if params.get("mode") == "url" else params


def passes_level(level: object, threshold: str | None) -> bool:
    return threshold is not None and level in LOG_LEVELS[LOG_LEVELS.index(threshold) :]


def legacy_tool(tool: Json) -> Json:
    """Modern servers may give structured output of any JSON type. One such schema fails a legacy client's list."""
    schema = tool.get("outputSchema")
    if isinstance(schema, dict) and schema.get("type") == "object":
        return tool
    return {key: value for key, value in tool.items() if key != "outputSchema"}


def legacy_result(result: Json) -> Json:
    """Structured output that is not an object reaches a legacy client as text only."""
    if "structuredContent" not in result or isinstance(structured := result["structuredContent"], dict):
        return result
    result = {key: value for key, value in result.items() if key != "structuredContent"}
    if structured is not None and not result.get("content"):
        result["content"] = [{"type": "text", "text": encode(structured).decode()}]
    return result
