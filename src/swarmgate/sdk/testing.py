"""Calling a connector in memory, through the same server that a gateway talks to."""

import asyncio
import json
import re
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from html import unescape
from typing import Any

from swarmgate.config.connectors import EGRESS_VARIABLE
from swarmgate.protocol import eras, jsonrpc
from swarmgate.protocol.jsonrpc import Json, RpcError, meta_of
from swarmgate.sdk.connector import Connector
from swarmgate.sdk.layers import backward_imports
from swarmgate.sdk.server import SdkServer

__all__ = ["Client", "Result", "backward_imports"]


@dataclass(frozen=True)
class Result:
    blocks: list[str]  # all that an agent would read
    error: str | None  # a `ToolError`'s code
    progress: list[Json]
    handoff: Json | None

    @property
    def text(self) -> str:
        return "\n".join(self.blocks)

    @property
    def data(self) -> Any:
        assert self.error is None, self.text
        return json.loads(self.blocks[0])


class Client:
    """Use it in a `with` block. It needs no event loop, and works inside one."""

    def __init__(
        self, connector: Connector, secrets: Mapping[str, str] | None = None, egress: Json | None = None
    ) -> None:
        """`secrets` and `egress` are written as in swarmgate.yaml, and the environment is not read."""
        self._server = SdkServer(connector, {**(secrets or {}), EGRESS_VARIABLE: json.dumps(egress or {})})
        self._thread = ThreadPoolExecutor(1)
        self._runner = asyncio.Runner()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._thread.submit(self._runner.run, self._server.close()).result()
        self._thread.submit(self._runner.close).result()
        self._thread.shutdown()

    def _request(self, method: str, params: Json, heard: list[Json]) -> Json:
        meta = {"progressToken": 1, eras.SDK: {}}
        message = json.loads(jsonrpc.encode(jsonrpc.request(1, method, {**params, "_meta": meta})))
        answering = self._server.answer(message, {}, lambda _, told: heard.append(told))
        response = json.loads(jsonrpc.encode(self._thread.submit(self._runner.run, answering).result()))
        if "error" in response:
            raise RpcError.from_json(response["error"])
        return dict(response["result"])

    def tools(self) -> dict[str, Json]:
        return {tool["name"]: tool for tool in self._request("tools/list", {}, [])["tools"]}

    def call(self, tool: str, /, **arguments: Any) -> Result:
        heard: list[Json] = []
        result = self._request("tools/call", {"name": tool, "arguments": arguments}, heard)
        blocks = [block["text"] for block in result["content"]]
        code = re.match(r'<tool_error code="([^"]*)"', blocks[0]) if result.get("isError") else None
        return Result(blocks, unescape(code[1]) if code else None, heard, meta_of(result).get(eras.HANDOFF))

    def read(self, uri: str) -> str:
        return str(self._request("resources/read", {"uri": uri}, [])["contents"][0]["text"])

    def prompt(self, name: str, /, **arguments: str) -> str:
        return str(
            self._request("prompts/get", {"name": name, "arguments": arguments}, [])["messages"][0]["content"]["text"]
        )
