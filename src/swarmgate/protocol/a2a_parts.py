"""Converts MCP's content blocks to A2A's parts, and back."""

from urllib.parse import quote

from swarmgate.protocol.a2a import Part
from swarmgate.protocol.jsonrpc import Json


def parts_of(result: Json) -> list[Json]:
    """Convert a tool's result to parts. There is always at least one, as A2A demands."""
    content = result.get("content")
    parts = [_part(block) for block in content] if isinstance(content, list) else []
    if result.get("structuredContent") is not None:
        parts.append({"data": result["structuredContent"], "mediaType": "application/json"})
    return parts or [{"text": ""}]


def _part(block: object) -> Json:
    match block:
        case {"type": "text", "text": str(text)}:
            return {"text": text}
        case {"type": "image" | "audio", "data": str(raw), **rest}:
            return {"raw": raw} | _strings(mediaType=rest.get("mimeType"))
        case {"type": "resource_link", "uri": str(url), **rest}:
            return {"url": url} | _strings(mediaType=rest.get("mimeType"), filename=rest.get("name"))
        case {"type": "resource", "resource": {"text": str(text), **rest}}:
            return {"text": text} | _strings(mediaType=rest.get("mimeType"), filename=rest.get("uri"))
        case {"type": "resource", "resource": {"blob": str(raw), **rest}}:
            return {"raw": raw} | _strings(mediaType=rest.get("mimeType"), filename=rest.get("uri"))
    return {"data": block}


def _strings(**fields: object) -> Json:
    return {name: value for name, value in fields.items() if isinstance(value, str)}


def file_block(part: Part) -> Json | None:
    """Convert a file part to a content block, or return None for any other part. A link is never fetched."""
    typed = _strings(mimeType=part.media_type)
    if part.url is not None:
        return {"type": "resource_link", "uri": part.url, "name": part.filename or "file", **typed}
    if part.raw is None:
        return None
    if (kind := (part.media_type or "").partition("/")[0]) in ("image", "audio"):
        return {"type": kind, "data": part.raw, **typed}
    uri = f"attachment:{quote(part.filename or 'file', safe='@+')}"
    return {"type": "resource", "resource": {"uri": uri, "blob": part.raw, **typed}}
