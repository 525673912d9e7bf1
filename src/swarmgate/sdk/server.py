"""Serves a connector over MCP, in both protocol eras and on any transport. It keeps no session."""

from collections.abc import Mapping
from functools import partial
from urllib.parse import unquote

from swarmgate import __version__
from swarmgate.protocol import eras, jsonrpc
from swarmgate.protocol.jsonrpc import INVALID_PARAMS, Json, RpcError, meta_of
from swarmgate.protocol.refusal import Code, text_block
from swarmgate.sdk.calls import CallRunner, as_tool_error
from swarmgate.sdk.elicitation import Ask, Notify, PausedCalls, takes_forms
from swarmgate.sdk.handler import Handler
from swarmgate.sdk.outcomes import sendable
from swarmgate.sdk.registry import Registry, Resource

MAX_SIZE, MAX_DEPTH = 16 * 2**20, 250  # These limits are above the gateway's own, which it applies first.


class SdkServer:
    """Answers MCP requests for one connector."""

    def __init__(self, connector: Registry, environment: Mapping[str, str] | None = None) -> None:
        self._connector = connector
        self._calls = CallRunner(connector, environment)
        self._info = {"name": connector.name, "version": __version__}
        self._paused = PausedCalls()

    async def close(self) -> None:
        self._paused.close()
        await self._calls.close()

    async def answer(self, request: Json, headers: Mapping[str, str], notify: Notify, ask: Ask | None = None) -> Json:
        """Answer a request. The transport gives `ask` if it can put a question to a legacy client."""
        method, params = request["method"], request.get("params") or {}
        version = meta_of(params).get(eras.PROTOCOL_VERSION)
        try:
            if version not in (None, eras.MODERN):
                data = {"supported": [eras.MODERN], "requested": version}
                raise RpcError(jsonrpc.UNSUPPORTED_VERSION, "That protocol version is not supported.", data)
            if version and (takes_forms(meta_of(params).get(eras.CLIENT_CAPABILITIES)) or params.get("requestState")):
                result = await self._paused.run(method, params, notify, partial(self._result, method, params, headers))
            else:
                result = await self._result(method, params, headers, notify, None if version else ask)
        except RpcError as error:
            if version and error.code == jsonrpc.RESOURCE_NOT_FOUND:
                error.code = INVALID_PARAMS
            return jsonrpc.response(request["id"], error)
        if version:
            result = {"resultType": "complete", **result, "_meta": meta_of(result) | {eras.SERVER_INFO: self._info}}
            result |= {} if method in ("tools/call", "prompts/get") or "requestState" in result else eras.NOT_CACHED
        return jsonrpc.response(request["id"], result)

    async def _result(
        self, method: str, params: Json, headers: Mapping[str, str], notify: Notify, ask: Ask | None
    ) -> Json:
        connector, name = self._connector, str(params.get("name"))
        match method:
            case "tools/call" if name in connector.tools:
                return await self._calls.tool(connector.tools[name], params, headers, notify, ask)
            case "prompts/get" if name in connector.prompts:
                texts = await self._run_handler(
                    connector.prompts[name], params.get("arguments") or {}, params, headers, notify, ask
                )
                return {"messages": [{"role": "user", "content": text_block(text)} for text in texts]}
            case "tools/call" | "prompts/get":
                raise RpcError(INVALID_PARAMS, f"Unknown {method.partition('s/')[0]}: {name}")
            case "resources/read":
                resource, arguments = self._resource(uri := str(params.get("uri")))
                data, *notes = await self._run_handler(resource, arguments, params, headers, notify, ask)
                typed = [(resource.mime_type, data), *(("text/plain", note) for note in notes)]
                return {"contents": [{"uri": uri, "mimeType": kind, "text": text} for kind, text in typed]}
        return self._describe(method, params)

    def _resource(self, uri: str) -> tuple[Resource, Json]:
        for resource in sorted(self._connector.resources.values(), key=lambda each: each.pattern.groups):
            if len(uri) <= 8192 and (match := resource.pattern.fullmatch(uri)):
                return resource, {name: unquote(value) for name, value in match.groupdict().items()}
        raise RpcError(jsonrpc.RESOURCE_NOT_FOUND, f"Unknown resource: {uri}", {"uri": uri})

    async def _run_handler(
        self,
        handler: Handler,
        arguments: Json,
        params: Json,
        headers: Mapping[str, str],
        notify: Notify,
        ask: Ask | None,
    ) -> list[str]:
        try:
            context = self._calls.context(params, headers, notify, ask)
            value = await handler.run(handler.parse(arguments), context)
            return handler.output.texts(value, self._calls.audience(params))
        except Exception as error:
            failure = as_tool_error(error, handler.name)
            code = jsonrpc.INTERNAL_ERROR if failure.code == Code.INTERNAL_ERROR else INVALID_PARAMS
            raise RpcError(code, sendable(f"{failure.message} {failure.recovery or ''}".strip())) from None

    def _describe(self, method: str, params: Json) -> Json:
        """Answer a request that runs no handler: the handshake, a ping or a listing."""
        connector = self._connector
        match method:
            case "server/discover":
                return {"supportedVersions": [eras.MODERN], **self._capabilities()}
            case "initialize":
                version = asked if (asked := params.get("protocolVersion")) in eras.LEGACY else eras.LEGACY[0]
                return {"protocolVersion": version, "serverInfo": self._info, **self._capabilities()}
            case "ping":
                return {}
            case "tools/list":
                return {"tools": [tool.listed for tool in connector.tools.values()]}
            case "prompts/list":
                return {"prompts": [_prompt(each) for each in connector.prompts.values()]}
            case "resources/list":
                return {"resources": self._resources("uri", templated=False)}
            case "resources/templates/list":
                return {"resourceTemplates": self._resources("uriTemplate", templated=True)}
        raise RpcError(jsonrpc.METHOD_NOT_FOUND, f"Unknown method: {method[:100]}")

    def _capabilities(self) -> Json:
        connector = self._connector
        offered: Json = {kind: {} for kind in ("tools", "prompts", "resources") if getattr(connector, kind)}
        offered["experimental"] = {eras.SDK: {"secrets": list(connector.secrets)}}
        return {"capabilities": offered} | ({"instructions": connector.instructions} if connector.instructions else {})

    def _resources(self, key: str, templated: bool) -> list[Json]:
        return [
            {key: each.uri, "name": each.name, "description": each.description, "mimeType": each.mime_type}
            for each in self._connector.resources.values()
            if bool(each.pattern.groups) == templated
        ]


def _prompt(handler: Handler) -> Json:
    required = handler.schema.get("required", ())
    arguments = [
        {"name": name, "description": schema.get("description", ""), "required": name in required}
        for name, schema in handler.schema["properties"].items()
    ]
    return {"name": handler.name, "description": handler.description, "arguments": arguments}
