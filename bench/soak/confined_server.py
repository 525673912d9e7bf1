"""A local MCP server whose one tool reads the file or URL that it is given, or exits. It needs only Python itself."""

import json
import os
import sys
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import urlopen

_TOOL = {"name": "reach", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}}


def reach(target):
    if target == "exit":
        os._exit(3)
    try:
        if target.startswith("http:"):
            with urlopen(target, timeout=5) as response:
                return response.read().decode()
        return Path(target).read_text()
    except PermissionError:
        return "was-refused"
    except HTTPError as error:
        return "was-refused" if error.code == 403 else "was-down"
    except OSError:
        return "was-down"


def result_of(method, params):
    if method == "initialize":
        info = {"name": "confined", "version": "1"}
        return {"protocolVersion": params["protocolVersion"], "capabilities": {"tools": {}}, "serverInfo": info}
    if method == "tools/call":
        return {"content": [{"type": "text", "text": reach(params["arguments"]["target"])}]}
    return {"tools": [_TOOL]} if method == "tools/list" else {}


if __name__ == "__main__":
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            result = result_of(request["method"], request.get("params"))
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
