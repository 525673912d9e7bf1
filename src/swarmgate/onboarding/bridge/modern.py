"""Relays modern requests, and adds the headers that must mirror them over HTTP, which a stdio client does not write."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress

from swarmgate.onboarding.bridge.link import RECONNECT_DELAY, GatewayLink, Headers, RequestFailed, Response, messages
from swarmgate.protocol import eras, jsonrpc
from swarmgate.protocol.headers import NAME_PARAM, ParamHeaders, encode_value, param_headers, param_values
from swarmgate.protocol.jsonrpc import HEADER_MISMATCH, Json, meta_of

LISTEN = "subscriptions/listen"
_ACKNOWLEDGED = "notifications/subscriptions/acknowledged"


class ModernRelay:
    def __init__(self, link: GatewayLink) -> None:
        self._link = link
        self._mirrored: dict[str, ParamHeaders] = {}  # The keys are the tools' names.

    async def exchange(self, message: Json, label: Headers) -> AsyncIterator[Json]:
        if message["method"] == LISTEN:
            async for each in self._listen(message, label):
                yield each
            return
        async for each in self._send(message, label):
            if message["method"] == "tools/call" and each.get("error", {}).get("code") == HEADER_MISMATCH:
                # The call did not run. Its tool has not been listed yet, so its headers were not known.
                await self._list_tools(message, label)
                async for again in self._send(message, label):
                    yield again
            else:
                yield each

    async def _send(self, message: Json, label: Headers) -> AsyncIterator[Json]:
        async for each in messages(await self._link.post(message, self._headers(message) | label)):
            if message["method"] == "tools/list":
                for tool in each.get("result", {}).get("tools", ()):
                    with suppress(ValueError):  # The gateway asks for no headers for such a schema.
                        self._mirrored[tool["name"]] = param_headers(tool.get("inputSchema", {}))
            yield each

    async def _list_tools(self, call: Json, label: Headers) -> None:
        params: Json | None = {"_meta": meta_of(call["params"])}
        while params:
            *_, answer = [each async for each in self._send(jsonrpc.request(call["id"], "tools/list", params), label)]
            cursor = answer.get("result", {}).get("nextCursor")
            params = params | {"cursor": cursor} if cursor else None

    def _headers(self, message: Json) -> Headers:
        method, params = message["method"], message["params"]
        headers = {"mcp-protocol-version": str(meta_of(params)[eras.PROTOCOL_VERSION]), "mcp-method": method}
        if isinstance(name := params.get(NAME_PARAM.get(method, "")), str):
            headers["mcp-name"] = name
            if method == "tools/call":
                headers |= param_values(self._mirrored.get(name, {}), params.get("arguments"))
        return {header: encode_value(value) for header, value in headers.items()}

    async def _listen(self, message: Json, label: Headers) -> AsyncIterator[Json]:
        """Keep one subscription open across the gateway's restarts. Only the first attempt starts a gateway."""
        headers, acknowledged = self._headers(message) | label, False
        response: Response | None = await self._link.post(message, headers)
        while True:
            with suppress(RequestFailed):
                if response is None:
                    response = await self._link.if_running("POST", message, headers)
                if response and response.status == 503:
                    response.release()
                elif response:
                    async for each in messages(response):
                        if each.get("method") == _ACKNOWLEDGED and acknowledged:
                            for flag in each["params"]["notifications"].keys() & eras.LIST_CHANGES:
                                yield jsonrpc.notification(eras.LIST_CHANGES[flag], {"_meta": each["params"]["_meta"]})
                        elif "result" not in each:
                            acknowledged = True
                            yield each
                        if "error" in each:
                            return
            response = None
            await asyncio.sleep(RECONNECT_DELAY)
