"""The connector that answers calls from a manifest, with its retries, its circuit breaker and its resource cache."""

import asyncio
from dataclasses import replace

from swarmgate.clock import Clock
from swarmgate.config.connectors import ManifestConfig
from swarmgate.config.manifest import CircuitBreaker, ManifestResource, ManifestTool, Prompt
from swarmgate.connectors.base import ConnectionLost, ConnectorContext, ConnectorListing, NotSent, Request
from swarmgate.connectors.manifest.listing import defaults_of
from swarmgate.connectors.manifest.loading import LoadedManifest
from swarmgate.connectors.manifest.placeholders import PLACEHOLDER, Values, built_ins
from swarmgate.connectors.manifest.routes import ManifestRoute
from swarmgate.connectors.rest.connector import RestConnector
from swarmgate.connectors.rest.request import RequestBuilder
from swarmgate.connectors.rest.results import RestAnswer
from swarmgate.protocol.jsonrpc import INVALID_PARAMS, Json, RpcError
from swarmgate.protocol.refusal import Code, Refusal, escape_text, text_block

_RETRY_STATUSES = (408, 429, 500, 502, 503, 504)
# The resource cache holds this many replies, of up to this many bytes each.
_MAX_CACHED, _MAX_CACHED_SIZE = 128, 256 * 1024


class ManifestBreaker:
    """A manifest's own circuit breaker. It applies in addition to the gateway's pauses after failures."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._failures = 0
        self._last_attempt = 0.0

    def refuse_if_open(self, settings: CircuitBreaker | None) -> None:
        if not settings or not settings.enabled or self._failures < settings.threshold:
            return
        if (left := self._last_attempt + settings.reset_seconds - self._clock.monotonic()) > 0:
            message = f"The API failed {self._failures} times in a row, so its manifest's circuit_breaker is open."
            raise Refusal(Code.UPSTREAM_UNAVAILABLE, message, "Nothing was sent. Try again later.", retry_after=left)

    def count(self, failed: bool) -> None:
        self._failures, self._last_attempt = self._failures + 1 if failed else 0, self._clock.monotonic()


class ManifestConnector(RestConnector[LoadedManifest]):
    config: ManifestConfig
    reshapes_replies = True

    def __init__(self, name: str, config: ManifestConfig, context: ConnectorContext) -> None:
        super().__init__(name, config, context)
        self._breaker = ManifestBreaker(context.clock)
        self._cache: dict[tuple[str, str], tuple[float, RestAnswer]] = {}  # A reply is shaped anew for each caller.

    async def read(self) -> LoadedManifest:
        config = self.context.config
        return await asyncio.to_thread(LoadedManifest, config.path(self.config.manifest), config.limits.json_depth)

    async def listing(self) -> ConnectorListing:
        loaded = await self.description()
        listing = loaded.listing()
        listing.problems.extend(
            self._missing_secret(key, secret.label)
            for key, secret in loaded.manifest.secrets.items()
            if secret.required and key not in self.config.secrets
        )
        return listing

    def _missing_secret(self, key: str, label: str) -> str:
        return f"requires the secret {key} ({label}); add it to connectors.{self.name}.secrets"

    async def answer(self, description: LoadedManifest, request: Request) -> Json | None:
        name, arguments = request.params.get("name", ""), request.params.get("arguments") or {}
        if request.method == "tools/call" and name in description.tools:
            return await self._call(description, request, *description.tools[name], arguments)
        if request.method == "resources/read" and (found := description.resource_at(request.params["uri"])):
            return await self._read_resource(description, request, *found)
        if request.method == "prompts/get" and name in description.prompts:
            return _prompt(description.prompts[name], arguments | built_ins(self.context.clock.now()))
        return None

    async def _call(
        self, loaded: LoadedManifest, request: Request, tool: ManifestTool, route: ManifestRoute, arguments: Json
    ) -> Json:
        arguments = defaults_of(tool) | arguments
        if not request.is_query:
            route.refuse_blank_query({name: arguments.get(name) for name, p in tool.parameters.items() if p.required})
        answer = await self._fetch(loaded, request, route, arguments)
        answer = replace(answer, headers={name: loaded.shaper.masked(each) for name, each in answer.headers.items()})
        if not answer.succeeded:
            return await replace(answer, text=loaded.shaper.masked(answer.text or "")).failure(request)
        assert request.mask_and_reshape
        text, notices = await loaded.shaper.shape(answer, tool.response, request.mask_and_reshape)
        content = answer.result()["content"] if text is None else [text_block(t) for t in (text, *notices) if t]
        if text is not None:
            content += answer.header_blocks()
        if tool.rules:
            rules = "".join(f"- {escape_text(rule.strip())}\n" for rule in tool.rules)
            content.append(text_block(f"<domain_rules>\n{rules}</domain_rules>"))
        return {"content": content}

    async def _read_resource(
        self,
        loaded: LoadedManifest,
        request: Request,
        resource: ManifestResource,
        route: ManifestRoute | None,
        variables: Json,
    ) -> Json:
        uri, now = request.params["uri"], self.context.clock.now()
        if route is None:
            text = _filled(resource.execute.content, variables | built_ins(now))
            return {"contents": [{"uri": uri, "mimeType": resource.mime_type or "text/plain", "text": text}]}
        # With delegation or cookies the API may answer each agent differently, so each has its own cache entry.
        key = uri, request.agent.id if self.config.delegation or self._cookies else ""
        if (cached := self._cache.get(key)) and cached[0] > now:
            answer = cached[1]
        else:
            answer = await self._fetch(loaded, request, route, variables)
            if not answer.succeeded:
                raise answer.error()
            if resource.cache and len(answer.reply.body) <= _MAX_CACHED_SIZE:
                self._cache[key] = now + resource.cache.ttl_seconds, answer
                if len(self._cache) > _MAX_CACHED:
                    del self._cache[next(iter(self._cache))]
        assert request.mask_and_reshape
        shaped, notices = await loaded.shaper.shape(answer, resource.response, request.mask_and_reshape)
        if shaped is not None:
            answer = replace(answer, text=shaped)
        contents = answer.contents(uri) | {"mimeType": resource.mime_type or answer.media_type}
        return {"contents": [contents, *({"uri": uri, "mimeType": "text/plain", "text": each} for each in notices)]}

    async def _fetch(
        self, loaded: LoadedManifest, request: Request, route: ManifestRoute, arguments: Json
    ) -> RestAnswer:
        hidden: list[str] = []

        def secret(key: str) -> str | None:
            declared = loaded.manifest.secrets[key]
            if (value := self.secret(key)) is None and declared.required:
                raise NotSent(self._missing_secret(key, declared.label))
            hidden.extend([value] if value and declared.sensitive else [])
            return value

        builder = route.build(
            Values(arguments | built_ins(self.context.clock.now()), secret), self.config.encoded_slashes
        )
        builder.credentials += hidden
        self._breaker.refuse_if_open(loaded.manifest.settings.circuit_breaker)
        try:
            answer = await self._send_with_retries(request, route, builder)
        except (NotSent, ConnectionLost):
            self._breaker.count(failed=True)
            raise
        self._breaker.count(failed=answer.reply.status >= 500)
        return answer

    async def _send_with_retries(self, request: Request, route: ManifestRoute, builder: RequestBuilder) -> RestAnswer:
        if request.is_query and (retry := route.connection.retry):
            for attempt in range(retry.max_attempts - 1):
                pause = retry.backoff_ms / 1000 * 2**attempt
                try:
                    answer = await self._attempt(request, route, builder)
                except (NotSent, ConnectionLost):
                    pass
                else:
                    if answer.reply.status not in _RETRY_STATUSES or (answer.retry_after or 0) > pause:
                        return answer
                await self.context.clock.sleep(pause)
        return await self._attempt(request, route, builder)

    async def _attempt(self, request: Request, route: ManifestRoute, builder: RequestBuilder) -> RestAnswer:
        if (timeout := route.connection.timeout_ms) is None:
            return await self.send(request, builder)
        try:
            async with self.context.clock.timeout(timeout / 1000):
                return await self.send(request, builder)
        except TimeoutError:
            raise ConnectionLost(f"got no answer within {timeout} ms (its manifest's timeout_ms)") from None

    def refresh_credentials(self) -> None:
        super().refresh_credentials()
        self._cache.clear()


def _filled(text: str, values: Json) -> str:
    """Fill in text that goes to an agent. Secrets are never filled in, and unknown placeholders stay as written."""
    return PLACEHOLDER.sub(lambda match: str(values.get(match["name"], match[0])), text)


def _prompt(prompt: Prompt, arguments: Json) -> Json:
    if missing := [name for name, each in prompt.arguments.items() if each.required and name not in arguments]:
        raise RpcError(INVALID_PARAMS, f"The prompt {prompt.name} needs a value for {', '.join(missing)}.")
    values = dict.fromkeys(prompt.arguments, "") | arguments
    return {
        "messages": [  # MCP has no system role.
            {"role": each.role.replace("system", "user"), "content": text_block(_filled(each.content, values))}
            for each in prompt.messages
        ]
    }
