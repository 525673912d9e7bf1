"""Reading all that a server lists."""

from swarmgate.connectors.base import Surface
from swarmgate.connectors.mcp.link import Link
from swarmgate.protocol import eras
from swarmgate.protocol.jsonrpc import METHOD_NOT_FOUND, Json, RpcError

# The field of a listing -> its capability, its method, and the field that identifies an entry.
LISTS = {
    "tools": ("tools", "tools/list", "name"),
    "prompts": ("prompts", "prompts/list", "name"),
    "resources": ("resources", "resources/list", "uri"),
    "resourceTemplates": ("resources", "resources/templates/list", "uriTemplate"),
}


async def read_list(link: Link, field: str, max_pages: int, problems: list[str]) -> list[Json]:
    capability, method, identity = LISTS[field]
    entries: dict[str, Json] = {}
    cursors: list[object] = []
    while link.capabilities.get(capability) is not None:
        try:
            page = await link.send(method, {"cursor": cursors[-1]} if cursors else {})
        except RpcError as error:
            if error.code != METHOD_NOT_FOUND:
                problems.append(f"{method} failed: {error.message}")
            break
        listed = page.get(field)
        for entry in listed if isinstance(listed, list) else []:
            if isinstance(entry, dict) and isinstance(entry.get(identity), str) and entry[identity]:
                entries.setdefault(entry[identity], entry)
            else:
                problems.append(f"{method} has an entry with no {identity}, which is left out")
        if (cursor := page.get("nextCursor")) is None:  # an empty string is a cursor like any other
            break
        if cursor in cursors or len(cursors) + 1 >= max_pages:
            problems.append(f"{method} never ends: it repeats a cursor or passes limits.list_pages")
            break
        cursors.append(cursor)
    return list(entries.values())


async def read_surface(link: Link, max_pages: int) -> Surface:
    problems: list[str] = []
    tools, prompts, resources, templates = [await read_list(link, field, max_pages, problems) for field in LISTS]
    instructions = link.hello.get("instructions")
    return Surface(
        tools,
        prompts,
        resources,
        templates,
        link.capabilities,
        instructions if isinstance(instructions, str) else None,
        eras.MODERN if link.modern else link.transport.version,
        problems,
    )
