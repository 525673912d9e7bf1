"""Just enough of an MCP server for the examples: tools, on stdio."""

import json
import sys
from collections.abc import Callable
from typing import Any

Json = dict[str, Any]
Tool = Callable[..., Json]

TEXT = {"type": "string"}
COUNT = {"type": "integer", "minimum": 1}


class Server:
    def __init__(self, name: str) -> None:
        self._name = name
        self._listed: list[Json] = []
        self._tools: dict[str, Tool] = {}

    def tool(self, read_only: bool = False, **properties: Json) -> Callable[[Tool], Tool]:
        """A tool reports a failure by raising LookupError."""

        def register(function: Tool) -> Tool:
            self._tools[function.__name__] = function
            schema = {"properties": properties, "required": list(properties), "additionalProperties": False}
            self._listed.append(
                {
                    "name": function.__name__,
                    "description": function.__doc__,
                    "inputSchema": {"type": "object", **schema},
                    "annotations": {"readOnlyHint": read_only},
                }
            )
            return function

        return register

    def run(self) -> None:
        for line in sys.stdin.buffer:
            message = json.loads(line)
            if "id" in message and "method" in message:
                answer = self._answer(message["method"], message.get("params", {}))
                print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **answer}), flush=True)

    def _answer(self, method: str, params: Json) -> Json:
        if method == "initialize":
            about = {"name": self._name, "version": "1"}
            return {"result": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": about}}
        if method == "tools/list":
            return {"result": {"tools": self._listed}}
        if method == "tools/call":
            return {"result": self._call(params["name"], params.get("arguments", {}))}
        return {"error": {"code": -32601, "message": "Method not found"}}

    def _call(self, name: str, arguments: Json) -> Json:
        try:
            data = self._tools[name](**arguments)
        except LookupError as error:
            return {"content": [{"type": "text", "text": f"Not found: {error.args[0]}"}], "isError": True}
        return {"content": [{"type": "text", "text": json.dumps(data)}], "structuredContent": data}
