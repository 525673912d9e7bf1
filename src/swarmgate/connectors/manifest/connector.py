"""A manifest as a connector."""

import asyncio
from dataclasses import replace

from swarmgate.config.connectors import ManifestConfig
from swarmgate.config.manifest import ManifestResource, ManifestTool, Prompt
from swarmgate.connectors.base import ConnectionLost, ConnectorContext, ConnectorListing, NotSent, Request
from swarmgate.connectors.manifest.breaker import ManifestBreaker
from swarmgate.connectors.manifest.listing import defaults_of
from swarmgate.connectors.manifest.placeholders import PLACEHOLDER, Values, built_ins
from swarmgate.connectors.manifest.reading import LoadedManifest
from swarmgate.connectors.manifest.routes import ManifestRoute
from swarmgate.connectors.rest.connector import RestConnector
from swarmgate.connectors.rest.message import RequestBuilder
from swarmgate.connectors.rest.results import RestAnswer
from swarmgate.protocol.jsonrpc import INVALID_PARAMS, Json, RpcError
from swarmgate.protocol.refusal import escape_text, text_block

_WORTH_A_RETRY = (408, 429, 500, 502, 503, 504)
_CACHED, _CACHED_SIZE = 128, 256 * 1024  # replies kept for resources, and the bytes of each


class ManifestConnector(RestConnector[LoadedManifest]):
    config: ManifestConfig

    def __init__(self, name: str, config: ManifestConfig, host: ConnectorContext) -> None:
        super().__init__(name, config, host)
        self._breaker = ManifestBreaker(host.clock)
        self._cache: dict[tuple[str, str], tuple[float, Json]] = {}

    async def read(self) -> LoadedManifest:
        config = self.host.config
        return await asyncio.to_thread(LoadedManifest, config.path(self.config.manifest), config.limits.json_depth)

    async def surface(self) -> ConnectorListing:
        reading = await self.description()
        surface = reading.surface()
        surface.problems.extend(
            self._lacks(key, secret.label)
            for key, secret in reading.manifest.secrets.items()
            if secret.required and key not in self.config.secrets
        )
        return surface

    def _lacks(self, key: str, label: str) -> str:
        return f"requires the secret {key} ({label}); add it to connectors.{self.name}.secrets"

    async def answer(self, description: LoadedManifest, request: Request) -> Json | None:
        name, arguments = request.params.get("name", ""), request.params.get("arguments") or {}
        if request.method == "tools/call" and name in description.tools:
            return await self._call(description, request, *description.tools[name], arguments)
        if request.method == "resources/read" and (found := description.resource_at(request.params["uri"])):
            return await self._read_resource(description, request, *found)
        if request.method == "prompts/get" and name in description.prompts:
            return _prompt(description.prompts[name], arguments | built_ins(self.host.clock.now()))
        return None

    async def _call(
        self, reading: LoadedManifest, request: Request, tool: ManifestTool, route: ManifestRoute, arguments: Json
    ) -> Json:
        answer = await self._fetch(reading, request, route, defaults_of(tool) | arguments)
        if not answer.succeeded:
            return await replace(answer, text=reading.shaper.masked(answer.text or "")).failure(request)
        text, notices = reading.shaper.shape(answer, tool.response)
        content = answer.result()["content"] if text is None else [text_block(t) for t in (text, *notices) if t]
        if tool.rules:
            rules = "".join(f"- {escape_text(rule.strip())}\n" for rule in tool.rules)
            content.append(text_block(f"<domain_rules>\n{rules}</domain_rules>"))
        return {"content": content}

    async def _read_resource(
        self,
        reading: LoadedManifest,
        request: Request,
        resource: ManifestResource,
        route: ManifestRoute | None,
        variables: Json,
    ) -> Json:
        uri, now = request.params["uri"], self.host.clock.now()
        if route is None:
            text = _filled(resource.execute.content, variables | built_ins(now))
            return {"contents": [{"uri": uri, "mimeType": resource.mime_type or "text/plain", "text": text}]}
        key = uri, request.agent.id if self.config.delegation else ""  # the API may then answer each agent differently
        if (kept := self._cache.get(key)) and kept[0] > now:
            return kept[1]
        answer = await self._fetch(reading, request, route, variables)
        if not answer.succeeded:
            raise answer.error()
        shaped, notices = reading.shaper.shape(answer, resource.response)
        if shaped is not None:
            answer = replace(answer, text=shaped)
        contents = answer.contents(uri) | {"mimeType": resource.mime_type or answer.media_type}
        result = {"contents": [contents, *({"uri": uri, "mimeType": "text/plain", "text": each} for each in notices)]}
        if resource.cache and len(answer.reply.body) <= _CACHED_SIZE:
            self._cache[key] = now + resource.cache.ttl_seconds, result
            if len(self._cache) > _CACHED:
                del self._cache[next(iter(self._cache))]
        return result

    async def _fetch(
        self, reading: LoadedManifest, request: Request, route: ManifestRoute, arguments: Json
    ) -> RestAnswer:
        hidden: list[str] = []

        def secret(key: str) -> str | None:
            declared = reading.manifest.secrets[key]
            if (value := self.secret(key)) is None and declared.required:
                raise NotSent(self._lacks(key, declared.label))
            hidden.extend([value] if value and declared.sensitive else [])
            return value

        message = route.message(
            Values(arguments | built_ins(self.host.clock.now()), secret), self.config.encoded_slashes
        )
        message.credentials += hidden
        self._breaker.refuse_if_open(reading.manifest.settings.circuit_breaker)
        try:
            answer = await self._retried(request, route, message)
        except (NotSent, ConnectionLost):
            self._breaker.count(failed=True)
            raise
        self._breaker.count(failed=answer.reply.status >= 500)
        return answer

    async def _retried(self, request: Request, route: ManifestRoute, message: RequestBuilder) -> RestAnswer:
        if request.is_query and (retry := route.connection.retry):
            for attempt in range(retry.max_attempts - 1):
                pause = retry.backoff_ms / 1000 * 2**attempt
                try:
                    answer = await self._attempt(request, route, message)
                except (NotSent, ConnectionLost):
                    pass
                else:
                    if answer.reply.status not in _WORTH_A_RETRY or (answer.retry_after or 0) > pause:
                        return answer
                await self.host.clock.sleep(pause)
        return await self._attempt(request, route, message)

    async def _attempt(self, request: Request, route: ManifestRoute, message: RequestBuilder) -> RestAnswer:
        if (timeout := route.connection.timeout_ms) is None:
            return await self.send(request, message)
        try:
            async with self.host.clock.timeout(timeout / 1000):
                return await self.send(request, message)
        except TimeoutError:
            raise ConnectionLost(f"got no answer within {timeout} ms (its manifest's timeout_ms)") from None

    def refresh_credentials(self) -> None:
        self._cache.clear()


def _filled(text: str, values: Json) -> str:
    """For text that goes to an agent, so never with a secret. Braces that name nothing are the author's own."""
    return PLACEHOLDER.sub(lambda match: str(values.get(match["name"], match[0])), text)


def _prompt(prompt: Prompt, arguments: Json) -> Json:
    if missing := [name for name, each in prompt.arguments.items() if each.required and name not in arguments]:
        raise RpcError(INVALID_PARAMS, f"The prompt {prompt.name} needs a value for {', '.join(missing)}.")
    values = dict.fromkeys(prompt.arguments, "") | arguments
    return {
        "messages": [  # MCP has no system role
            {"role": each.role.replace("system", "user"), "content": text_block(_filled(each.content, values))}
            for each in prompt.messages
        ]
    }
