"""Reading all that a server lists."""

from swarmgate.config.limits import Limits
from swarmgate.connectors.base import ConnectorListing, NotSent
from swarmgate.connectors.mcp.link import McpLink
from swarmgate.protocol import eras
from swarmgate.protocol.jsonrpc import METHOD_NOT_FOUND, Json, RpcError, encode

# Each kind of list has a capability, a method, and a field that identifies its entries.
LISTS = {
    "tools": ("tools", "tools/list", "name"),
    "prompts": ("prompts", "prompts/list", "name"),
    "resources": ("resources", "resources/list", "uri"),
    "resourceTemplates": ("resources", "resources/templates/list", "uriTemplate"),
}


async def read_list(link: McpLink, field: str, limits: Limits, problems: list[str]) -> list[Json]:
    """Read every page of one list. Whatever is left out is explained in `problems`."""
    capability, method, identity = LISTS[field]
    entries: dict[str, Json] = {}
    cursors: list[object] = []
    size = 0
    while link.capabilities.get(capability) is not None:
        try:
            page = await link.send(method, {"cursor": cursors[-1]} if cursors else {})
        except RpcError as error:
            if error.code != METHOD_NOT_FOUND and field == "tools":
                # Raising keeps the previous listing in place, and has the lists read again later.
                raise NotSent(f"failed to list its tools: {error.message}") from None
            if error.code != METHOD_NOT_FOUND:
                problems.append(f"{method} failed: {error.message}")
            break
        if (size := size + len(encode(page))) > limits.response_size:
            problems.append(f"{method} passes limits.response_size in all, so its later pages are left out")
            break
        listed = page.get(field)
        if not isinstance(listed, list):
            problems.append(f"{method} answered without a list of {field}")
            break
        for entry in listed:
            if isinstance(entry, dict) and isinstance(entry.get(identity), str) and entry[identity]:
                entries.setdefault(entry[identity], entry)
            else:
                problems.append(f"{method} has an entry with no {identity}, which is left out")
        if (cursor := page.get("nextCursor")) is None:  # An empty string is a cursor like any other.
            break
        if cursor in cursors or len(cursors) + 1 >= limits.list_pages:
            problems.append(f"{method} never ends: it repeats a cursor or passes limits.list_pages")
            break
        cursors.append(cursor)
    return list(entries.values())


async def read_listing(link: McpLink, limits: Limits) -> ConnectorListing:
    problems: list[str] = []
    tools, prompts, resources, templates = [await read_list(link, field, limits, problems) for field in LISTS]
    instructions = link.hello.get("instructions")
    return ConnectorListing(
        tools,
        prompts,
        resources,
        templates,
        link.capabilities,
        instructions if isinstance(instructions, str) else None,
        eras.MODERN if link.modern else link.transport.version,
        list(dict.fromkeys(problems)),
    )
