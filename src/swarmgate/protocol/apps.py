"""The MCP Apps extension, in which a tool names an HTML page that the client shows beside the tool's result."""

from collections.abc import Callable

from swarmgate.protocol.jsonrpc import Json, meta_of

EXTENSION = "io.modelcontextprotocol/ui"
MIME_TYPE = "text/html;profile=mcp-app"
SCHEME = "ui://"
CAPABILITY: Json = {"extensions": {EXTENSION: {"mimeTypes": [MIME_TYPE]}}}

# Besides `ui.resourceUri`, these keys of `_meta` name a page: the extension's older spelling, and ChatGPT's.
_FLAT_KEYS = ("ui/resourceUri", "openai/outputTemplate")
_PAGE_TYPES = (MIME_TYPE, "text/html+skybridge")


class AppPage(dict[str, object]):
    """Resource contents that the gateway has found to be an app's code. No decoded message can be of this type."""


def shows_apps(capabilities: object) -> bool:
    """Whether a client has declared the extension."""
    extensions = capabilities.get("extensions") if isinstance(capabilities, dict) else None
    settings = extensions.get(EXTENSION) if isinstance(extensions, dict) else None
    types = settings.get("mimeTypes") if isinstance(settings, dict) else None
    return isinstance(types, list) and MIME_TYPE in types


def is_page_type(mime_type: object) -> bool:
    return isinstance(mime_type, str) and mime_type.lower().replace(" ", "") in _PAGE_TYPES


def _ui(body: Json) -> Json:
    return ui if isinstance(ui := meta_of(body).get("ui"), dict) else {}


def pages_of(body: Json) -> list[str]:
    """The URIs that the `_meta` of a tool or of a result names."""
    if "_meta" not in body:
        return []
    named = (_ui(body).get("resourceUri"), *map(meta_of(body).get, _FLAT_KEYS))
    return [uri for uri in named if isinstance(uri, str)]


def with_pages(body: Json, address: Callable[[str], str]) -> Json:
    """A tool or a result in whose `_meta` each URI is replaced by its `address`."""
    if not pages_of(body):
        return body
    meta = dict(meta_of(body))
    meta |= {key: address(uri) for key in _FLAT_KEYS if isinstance(uri := meta.get(key), str)}
    if isinstance(uri := _ui(body).get("resourceUri"), str):
        meta["ui"] = {**meta["ui"], "resourceUri": address(uri)}
    return {**body, "_meta": meta}


def is_visible(tool: Json, to: str) -> bool:
    """Whether a tool is meant for the `model` or for the `app`. One that does not say is for both."""
    return not isinstance(visibility := _ui(tool).get("visibility"), list) or to in visibility


def for_apps_only(tool: Json, name: str) -> Json:
    """A tool's definition under another name, which the client keeps from its model."""
    return _visible_only_to("app", tool) | {"name": name}


def for_the_model_only(tool: Json) -> Json:
    """A tool's definition, marked so that the client refuses it to every app."""
    return _visible_only_to("model", tool)


def _visible_only_to(audience: str, tool: Json) -> Json:
    return {**tool, "_meta": {**meta_of(tool), "ui": {**_ui(tool), "visibility": [audience]}}}
