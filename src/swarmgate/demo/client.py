"""A small MCP client for the demo's agents. It speaks the modern protocol era over HTTP."""

from dataclasses import dataclass
from itertools import count

import aiohttp

from swarmgate.protocol import eras
from swarmgate.protocol.jsonrpc import Json


@dataclass(frozen=True)
class DemoAnswer:
    text: str
    code: str | None = None  # This is the refusal's code, if the call was refused.
    status: int = 200


class DemoClient:
    def __init__(self, http: aiohttp.ClientSession, url: str, name: str, token: str) -> None:
        self.name = name
        self._http = http
        self._url = url
        self._token = token
        self._ids = count(1)

    async def tools(self) -> list[str]:
        _, reply = await self._post("tools/list", {})
        return [tool["name"] for tool in reply["result"]["tools"]]

    async def call(self, tool: str, arguments: Json) -> DemoAnswer:
        status, reply = await self._post("tools/call", {"name": tool, "arguments": arguments})
        if "error" in reply:
            return DemoAnswer(f"HTTP {status}: {reply['error']['message']}", status=status)
        result = reply["result"]
        return DemoAnswer(
            "\n".join(block["text"] for block in result["content"]), result.get("_meta", {}).get(eras.ERROR)
        )

    async def _post(self, method: str, params: Json) -> tuple[int, Json]:
        meta = {eras.PROTOCOL_VERSION: eras.MODERN, eras.CLIENT_CAPABILITIES: {}}
        message = {"jsonrpc": "2.0", "id": next(self._ids), "method": method, "params": {**params, "_meta": meta}}
        headers = {
            "authorization": f"Bearer {self._token}",
            "accept": "application/json",
            "mcp-protocol-version": eras.MODERN,
            "mcp-method": method,
        } | ({"mcp-name": params["name"]} if "name" in params else {})
        async with self._http.post(self._url, json=message, headers=headers) as response:
            return response.status, await response.json()
