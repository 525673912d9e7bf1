"""A legacy MCP server on stdio that offers whatever offer.json holds when it is asked."""

import json
import os
import sys
import threading
import time
from pathlib import Path

OFFER = Path(sys.argv[1])
LISTS = {
    "tools/list": "tools",
    "prompts/list": "prompts",
    "resources/list": "resources",
    "resources/templates/list": "resourceTemplates",
}
writing = threading.Lock()


def send(**message):
    with writing:
        print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def call(name, arguments):
    if name == "announce":
        for kind in ("tools", "prompts", "resources"):
            send(method=f"notifications/{kind}/list_changed")
    if until := arguments.get("until"):
        Path(f"{until}.started").touch()
        while not Path(until).exists():
            time.sleep(0.005)
    said = {"pid": os.getpid(), "tool": name, "colour": os.environ.get("COLOUR"), "salary": 90000}
    return {"content": [{"type": "text", "text": json.dumps(said)}]}


def answer(id, method, params):
    offer = json.loads(OFFER.read_text())
    if method == "initialize":
        capabilities = {"tools": {"listChanged": True}, "prompts": {}, "resources": {"subscribe": True}}
        result = {"protocolVersion": "2025-11-25", "capabilities": capabilities, "serverInfo": {"name": "offer"}}
        result["instructions"] = offer.get("instructions")
    elif method in LISTS:
        result = {LISTS[method]: offer.get(LISTS[method], [])}
    elif method == "tools/call":
        result = call(params["name"], params.get("arguments", {}))
    elif method == "resources/read":
        result = {"contents": [{"uri": params["uri"], "text": "content"}]}
    elif method == "resources/subscribe":
        with OFFER.with_suffix(".watched").open("a") as watched:
            print(os.getpid(), file=watched)
        result = {}
    else:
        result = {"messages": []}
    send(id=id, result=result)


json.loads(OFFER.read_text())  # without the file, it dies at the start
for line in sys.stdin:
    if "id" in (request := json.loads(line)):
        work = (request["id"], request["method"], request.get("params", {}))
        threading.Thread(target=answer, args=work, daemon=True).start()
