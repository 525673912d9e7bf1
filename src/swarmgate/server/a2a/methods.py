"""A2A's methods. Apart from starting a task, each works on the store alone, and so on any replica."""

from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from contextlib import aclosing, asynccontextmanager, contextmanager
from dataclasses import dataclass
from uuid import uuid4

from swarmgate.a2a_tasks.store import Query, StoredTask
from swarmgate.auth.tokens import Token
from swarmgate.connectors.base import Agent
from swarmgate.gateway import Gateway
from swarmgate.guards.shared_state.guard import SharedStateGuard
from swarmgate.pipeline.call import TOOL_CALL, Call
from swarmgate.pipeline.refusals import busy
from swarmgate.protocol import a2a, eras
from swarmgate.protocol.a2a import State
from swarmgate.protocol.jsonrpc import INVALID_PARAMS, METHOD_NOT_FOUND, Json, RpcError, encode
from swarmgate.protocol.trace import Trace
from swarmgate.server.a2a import requests, views
from swarmgate.server.a2a.card import extended_card
from swarmgate.server.a2a.runner import CAPABILITIES, Runner
from swarmgate.server.inbound import Headers
from swarmgate.server.mcp.exchange import agent_of

STREAMED = ("SendStreamingMessage", "SubscribeToTask")
_PLAIN = ("SendMessage", "GetTask", "ListTasks", "CancelTask", "GetExtendedAgentCard")
_PAGE_SIZE = 50  # the specification's default


@dataclass(frozen=True, slots=True)
class A2aCaller:
    token: Token
    headers: Headers
    params: Json
    push: Callable[[Json, bool], None]  # an event, and whether it must arrive


def _not_found() -> RpcError:
    return RpcError(a2a.TASK_NOT_FOUND, "Your token has no such task. A finished one lasts for limits.task_lifetime.")


def _no_push() -> RpcError:
    return RpcError(a2a.NO_PUSH, "The gateway sends no push notifications. Use SubscribeToTask or GetTask.")


class Methods:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._limits = gateway.limits
        self._following: Counter[str] = Counter()  # requests, by token

    async def answer(self, method: str, asking: A2aCaller) -> Json | None:
        """None once a stream has said all. Raises `RpcError`."""
        match method:
            case "SendMessage" | "SendStreamingMessage":
                return await self._send(asking, method in STREAMED)
            case "SubscribeToTask":
                await self._subscribe(asking)
                return None
            case "GetTask":
                return await self._get(asking)
            case "ListTasks":
                return await self._list(asking)
            case "CancelTask":
                return await self._cancel(asking)
            case "GetExtendedAgentCard":
                return await extended_card(self._gateway, asking.token, asking.headers)
        if "PushNotificationConfig" in method:
            raise _no_push()
        raise RpcError(METHOD_NOT_FOUND, f"Unknown method: {method[:100]}. Use {', '.join((*_PLAIN, *STREAMED))}.")

    async def _send(self, asking: A2aCaller, streams: bool) -> Json | None:
        send = a2a.read(asking.params, requests.Send)
        options = send.configuration or requests.Configuration()
        if options.task_push_notification_config:
            raise _no_push()
        waits = streams or not options.return_immediately
        with self._counted(asking.token):
            async with (
                self._resumed(asking, send) if send.message.task_id else self._begun(asking, send, waits) as begun
            ):
                task, updates = begun
                if streams:
                    await self._stream(asking, task, updates, lambda state: state.is_settled)
                    return None
                while waits and not task.state.is_settled:
                    task = await anext(updates)
                return {"task": views.whole(await self._given(task))}

    @asynccontextmanager
    async def _begun(
        self, asking: A2aCaller, send: requests.Send, waits: bool
    ) -> AsyncIterator[tuple[StoredTask, AsyncGenerator[StoredTask]]]:
        gateway, token, metadata = self._gateway, asking.token, send.metadata or {}
        params = requests.tool_call(send.message, self._limits.json_depth)
        context_id = agent_of(token, {}, {eras.AGENT: send.message.context_id}).label
        label = agent_of(token, asking.headers, metadata, context_id).label
        agent = Agent(token.id, label or str(uuid4()))
        task = StoredTask(token.id, str(uuid4()), context_id or agent.label, agent.label, gateway.clock.now())
        params["_meta"] = {"progressToken": task.id}
        call = Call(
            token, agent, TOOL_CALL, params, Trace.received(metadata, asking.headers), capabilities=CAPABILITIES
        )
        runner = Runner(gateway, call, task, is_new_agent=not label)
        if not await gateway.a2a_tasks.open(task):
            raise busy(f"Your token has {self._limits.tasks_per_token} tasks open (limits.tasks_per_token).").to_error()
        runner.present = waits
        gateway.tasks.spawn(runner.run())
        try:
            async with self._followed(token, task.id) as followed:
                yield followed
        finally:
            runner.present = False

    @asynccontextmanager
    async def _resumed(
        self, asking: A2aCaller, send: requests.Send
    ) -> AsyncIterator[tuple[StoredTask, AsyncGenerator[StoredTask]]]:
        store, message = self._gateway.a2a_tasks, send.message
        self._refuse_if_halted(asking.token)
        if (task := await store.get(asking.token.id, message.task_id or "")) is None:
            raise _not_found()
        if message.context_id and message.context_id != task.context_id:
            raise RpcError(INVALID_PARAMS, "The contextId is not that of the task.")
        if not task.asked:
            advice = "For another call, leave taskId out."
            raise RpcError(a2a.UNSUPPORTED_OPERATION, f"The task is {task.state.word}, and asks for nothing. {advice}")
        answers = requests.input_responses(message, task.asked, self._limits.json_depth)
        if not await store.answer(task.token_id, task.id, answers.keys(), encode(answers)):
            raise RpcError(a2a.UNSUPPORTED_OPERATION, "The task no longer asks for that. See GetTask.")
        async with self._followed(asking.token, task.id) as followed:
            yield followed

    async def _subscribe(self, asking: A2aCaller) -> None:
        self._refuse_if_halted(asking.token)
        with self._counted(asking.token):
            async with self._followed(asking.token, a2a.read(asking.params, requests.OneTask).id) as (task, updates):
                if task.state.is_final:
                    raise RpcError(a2a.UNSUPPORTED_OPERATION, f"The task is {task.state.word}. Use GetTask.")
                await self._stream(asking, task, updates, lambda state: state.is_final)

    async def _stream(
        self, asking: A2aCaller, task: StoredTask, updates: AsyncGenerator[StoredTask], is_last: Callable[[State], bool]
    ) -> None:
        asking.push({"task": views.whole(await self._given(task))}, True)
        while not is_last(task.state):
            task = await self._given(await anext(updates))
            for event in views.events(task):
                asking.push(event, task.state.is_settled)

    async def _get(self, asking: A2aCaller) -> Json:
        self._refuse_if_halted(asking.token)
        task = await self._gateway.a2a_tasks.get(asking.token.id, a2a.read(asking.params, requests.OneTask).id)
        if task is None:
            raise _not_found()
        return views.whole(await self._given(task))

    async def _list(self, asking: A2aCaller) -> Json:
        self._refuse_if_halted(asking.token)
        wanted = a2a.read(asking.params, requests.ListTasks)
        size, since = wanted.page_size or _PAGE_SIZE, wanted.status_timestamp_after
        state = None if wanted.status is State.UNSPECIFIED else wanted.status
        query = Query(size + 1, wanted.context_id or None, state, since.timestamp() if since else 0, _place(wanted))
        tasks, total = await self._gateway.a2a_tasks.find(asking.token.id, query)
        return {
            "tasks": [views.whole(task, bool(wanted.include_artifacts)) for task in tasks[:size]],
            "nextPageToken": "{!r}_{}".format(*tasks[size - 1].place) if len(tasks) > size else "",
            "pageSize": size,
            "totalSize": total,
        }

    async def _cancel(self, asking: A2aCaller) -> Json:
        with self._counted(asking.token):
            async with self._followed(asking.token, a2a.read(asking.params, requests.OneTask).id) as (task, updates):
                if not task.state.is_final:
                    await self._gateway.a2a_tasks.cancel(task.token_id, task.id)
                    while not task.state.is_final:
                        task = await anext(updates)
                    if task.state is State.CANCELED:
                        return views.whole(task)
        raise RpcError(a2a.NOT_CANCELABLE, f"The task is already {task.state.word}.")

    @asynccontextmanager
    async def _followed(
        self, token: Token, task_id: str
    ) -> AsyncIterator[tuple[StoredTask, AsyncGenerator[StoredTask]]]:
        async with aclosing(self._gateway.a2a_tasks.follow(token.id, task_id)) as updates:
            if (task := await anext(updates, None)) is None:
                raise _not_found()
            yield task, updates

    @contextmanager
    def _counted(self, token: Token) -> Iterator[None]:
        if self._following[token.id] >= (most := self._limits.streams_per_token):
            raise busy(f"Your token has {most} requests waiting on tasks (limits.streams_per_token).").to_error()
        self._following[token.id] += 1
        try:
            yield
        finally:
            self._following[token.id] -= 1
            if not self._following[token.id]:
                del self._following[token.id]

    async def _given(self, task: StoredTask) -> StoredTask:
        """A read that nobody waited for counts now, as its result is on the way."""
        if task.reads and (reads := await self._gateway.a2a_tasks.take_reads(task.token_id, task.id)):
            await self._gateway.guards[SharedStateGuard].store.observe(Agent(task.token_id, task.label).id, reads)
        return task

    def _refuse_if_halted(self, token: Token) -> None:
        if halted := self._gateway.guards.refusal(token.id):
            raise halted.to_error()


def _place(wanted: requests.ListTasks) -> tuple[float, str] | None:
    if not wanted.page_token:
        return None
    try:
        updated, task_id = wanted.page_token.split("_")
        return float(updated), task_id
    except ValueError:
        raise RpcError(INVALID_PARAMS, "The pageToken is not one that this gateway gave out.") from None
