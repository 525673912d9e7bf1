"""A stdio server that writes the pieces of text that a call gives it to its standard error, and dies if told to."""

import json
import os
import sys
import time

for line in sys.stdin:
    message = json.loads(line)
    if "id" not in message:
        continue
    reply = {"error": {"code": -32601, "message": "Method not found"}}
    if message["method"] == "initialize":
        about = {"name": "talker", "version": "1"}
        reply = {"result": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": about}}
    elif message["method"] == "tools/list":
        reply = {"result": {"tools": [{"name": "say", "inputSchema": {"type": "object"}}]}}
    elif message["method"] == "tools/call":
        asked = message["params"]["arguments"]
        with open("speech.json") as file:  # The text is not an argument, since a secret in one would spring a trap.
            for piece in json.load(file):
                print(piece, end="", file=sys.stdout if asked.get("stdout") else sys.stderr, flush=True)
                time.sleep(asked.get("pause", 0))
        if asked.get("die"):
            os._exit(3)
        reply = {"result": {"content": []}}
    print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}), flush=True)
