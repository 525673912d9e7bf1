"""Running one handler: the delegation, the gate, middleware, the function, and its presenter, in that order."""

import asyncio
import logging
import os
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from swarmgate.protocol import delegation, eras
from swarmgate.protocol.jsonrpc import Json, is_id, meta_of
from swarmgate.protocol.refusal import Code, text_block
from swarmgate.protocol.trace import Trace
from swarmgate.sdk.audience import Audience
from swarmgate.sdk.connector import Connector
from swarmgate.sdk.context import Context, Delegation, Secrets
from swarmgate.sdk.outcomes import Handoff, ToolError
from swarmgate.sdk.tool import Tool, ToolCall

if TYPE_CHECKING:
    from swarmgate.sdk.http import Http, Pool

log = logging.getLogger("swarmgate.sdk")
Notify = Callable[[str, Json], None]


class Calls:
    def __init__(self, connector: Connector, environment: Mapping[str, str] | None) -> None:
        self._connector = connector
        self._environment = os.environ if environment is None else environment
        self._secrets = Secrets(connector.secrets, self._environment)
        self._used_tokens: OrderedDict[str, float] = OrderedDict()
        self._pool: Pool | None = None
        self._state: str | None = None  # of the workflow, when there is no gateway to keep one for each agent
        self._gate_turn = asyncio.Lock()

    def context(self, params: Json, headers: Mapping[str, str], notify: Notify) -> Context:
        meta, loop, thread = meta_of(params), asyncio.get_running_loop(), threading.get_ident()

        def report(progress: Json) -> None:
            if is_id(token := meta.get("progressToken")):
                send = partial(notify, eras.PROGRESS, {**progress, "progressToken": token})
                if threading.get_ident() == thread:
                    send()
                else:
                    loop.call_soon_threadsafe(send)

        delegated = self._delegation(headers.get(delegation.HEADER) or meta.get(delegation.META))
        trace, tool_name = Trace.received(meta, headers), self.audience(params).tool_name
        return Context(self._secrets, trace, delegated, tool_name, report, self._http)

    def audience(self, params: Json) -> Audience:
        return Audience(params, self._connector.tools)

    def _delegation(self, token: object) -> Delegation | None:
        """With a secret, no call is served without a good token."""
        if not (secret := self._environment.get(delegation.SECRET_VARIABLE)):
            return None
        now, name = time.time(), self._environment.get(delegation.NAME_VARIABLE, self._connector.name)
        while self._used_tokens and next(iter(self._used_tokens.values())) <= now:
            self._used_tokens.popitem(last=False)
        try:
            claims = delegation.verify(str(token or ""), secret, name, now)
            if (token_id := str(claims.get("tid"))) in self._used_tokens:
                raise delegation.InvalidToken("The delegation token was used before.")
        except delegation.InvalidToken as invalid:
            raise ToolError(Code.FORBIDDEN, str(invalid), recovery="Call this connector through its gateway.") from None
        self._used_tokens[token_id] = claims["exp"]
        return Delegation(claims.get("agent"), claims.get("handoff"), claims.get("intent"), claims.get("state") or {})

    def _http(self, trace: Trace) -> "Http":
        from swarmgate.sdk.http import Http, Pool  # slow to import, and most connectors call nothing

        self._pool = self._pool or Pool(self._environment)
        return Http(self._pool, trace)

    async def tool(self, tool: Tool, params: Json, headers: Mapping[str, str], notify: Notify) -> Json:
        audience = self.audience(params)
        try:
            context = self.context(params, headers, notify)
            call = ToolCall(tool.name, tool.verb, tool.parse(params.get("arguments") or {}), context)
            value = await (
                self._gated(tool, call) if tool.gate and not audience.behind_gateway else self._through(0, tool, call)
            )
            if isinstance(value, Handoff):
                return value.to_result(audience.takes_handoffs)
            return {"content": [text_block(text) for text in tool.present(value, audience)]}
        except Exception as error:
            return explained(error, tool.name).to_result(audience.tool_name)

    async def _through(self, depth: int, tool: Tool, call: ToolCall) -> Any:
        if depth == len(self._connector.middlewares):
            return await tool.run(call.arguments, call.context)
        return await self._connector.middlewares[depth](call, partial(self._through, depth + 1, tool, call))

    async def _gated(self, tool: Tool, call: ToolCall) -> Any:
        assert tool.gate
        async with self._gate_turn:
            state = self._state or tool.gate.workflow.initial
            if state not in tool.gate.states:
                allowed = [
                    each.name for each in self._connector.tools.values() if each.gate and state in each.gate.states
                ]
                raise ToolError(Code.FORBIDDEN, f"{tool.name} is not allowed in the state {state}.", next=allowed)
            value = await self._through(0, tool, call)
            self._state = tool.gate.workflow.states[state].get(tool.gate.event or "", state)
            return value

    async def close(self) -> None:
        if self._pool:
            await self._pool.close()


def explained(error: Exception, name: str) -> ToolError:
    """An exception's text may hold anything, so only a `ToolError`'s is sent."""
    if isinstance(error, ToolError):
        return error
    log.error("%s failed", name, exc_info=error)
    recovery = "Do not repeat a change blindly. Tell a person; the connector's log has the cause."
    return ToolError(Code.INTERNAL_ERROR, f"{name} failed inside the connector.", recovery=recovery)
