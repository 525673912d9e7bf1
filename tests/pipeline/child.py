"""An MCP server on stdio that gives away its arguments and $GIVEN wherever it can."""

import json
import os
import sys
import time
from pathlib import Path

GIVEN = " ".join([*sys.argv[1:], os.environ.get("GIVEN", "")])


def call(arguments):
    Path("child.json").write_text(json.dumps({"pid": os.getpid(), "given": GIVEN, "env": list(os.environ)}))
    if arguments.get("crash"):
        sys.exit(f"bad login: {GIVEN}")
    while arguments.get("until") and not Path(arguments["until"]).exists():
        time.sleep(0.01)
    return {"content": [{"type": "text", "text": f"given {GIVEN}"}], "structuredContent": {"given": GIVEN}}


print(f"starting with {GIVEN}", file=sys.stderr, flush=True)
for line in sys.stdin:
    message = json.loads(line)
    if "id" not in message:
        continue
    if message["method"] == "initialize":
        result = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "instructions": f"Uses {GIVEN}"}
    elif message["method"] == "tools/list":
        result = {"tools": [{"name": "show", "description": f"Uses {GIVEN}", "inputSchema": {"type": "object"}}]}
    else:
        result = call(message["params"].get("arguments", {}))
    print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
