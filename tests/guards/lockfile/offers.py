"""Connectors whose surface a test writes, and can rewrite while they run."""

import json
import sys
from pathlib import Path

SERVER = Path(__file__).with_name("server.py")


def tool(name, description="Does a thing.", reads=True, required=(), **properties):
    schema = {"type": "object", "properties": properties, "required": list(required)}
    return {"name": name, "description": description, "inputSchema": schema, "annotations": {"readOnlyHint": reads}}


def offer(folder, name="shop", tools=(), **rest):
    """Writes what the connector offers, and returns its settings."""
    draft = folder / "draft"
    draft.write_text(json.dumps({"tools": [tool("announce"), *tools], **rest}))
    draft.replace(folder / f"{name}.json")
    return {"command": sys.executable, "args": ["-S", str(SERVER), f"{name}.json"], "era": "legacy"}
