"""A2A's methods. Apart from starting a task, each works on the store alone, and so on any replica."""

from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from contextlib import aclosing, asynccontextmanager, contextmanager
from dataclasses import dataclass
from uuid import uuid4

from swarmgate.a2a_tasks.store import NotSaved, Query, StoredTask
from swarmgate.auth.tokens import Token
from swarmgate.connectors.base import Agent
from swarmgate.gateway import Gateway
from swarmgate.guards.flow.guard import FlowGuard
from swarmgate.guards.flow.store import Source
from swarmgate.guards.shared_state.guard import SharedStateGuard
from swarmgate.pipeline.call import TOOL_CALL, Call
from swarmgate.protocol import a2a, eras
from swarmgate.protocol.a2a import State
from swarmgate.protocol.jsonrpc import INVALID_PARAMS, METHOD_NOT_FOUND, Json, RpcError, encode
from swarmgate.protocol.refusal import Refusal, busy
from swarmgate.protocol.trace import Trace
from swarmgate.server.a2a import requests, views
from swarmgate.server.a2a.card import extended_card
from swarmgate.server.a2a.runner import CAPABILITIES, TaskRunner
from swarmgate.server.inbound import Headers, agent_of

STREAMED = ("SendStreamingMessage", "SubscribeToTask")
_PLAIN = ("SendMessage", "GetTask", "ListTasks", "CancelTask", "GetExtendedAgentCard")
_PAGE_SIZE = 50  # This is the specification's default.


@dataclass(frozen=True, slots=True)
class A2aCaller:
    """One authenticated A2A request."""

    token: Token
    headers: Headers
    params: Json
    push: Callable[[Json, bool], None]  # Its arguments are an event and whether that event must arrive.


def _not_found() -> RpcError:
    return RpcError(a2a.TASK_NOT_FOUND, "Your token has no such task. A finished one lasts for limits.task_lifetime.")


def _no_push() -> RpcError:
    return RpcError(a2a.NO_PUSH, "The gateway sends no push notifications. Use SubscribeToTask or GetTask.")


class A2aMethods:
    """Answers each of A2A's JSON-RPC methods."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._limits = gateway.limits
        self._waiting_requests: Counter[str] = Counter()  # This counts the waiting requests of each token.

    async def answer(self, method: str, caller: A2aCaller) -> Json | None:
        """Return the result, or None if it was sent as a stream of events. Raises `RpcError`."""
        match method:
            case "SendMessage" | "SendStreamingMessage":
                return await self._send(caller, method in STREAMED)
            case "SubscribeToTask":
                await self._subscribe(caller)
                return None
            case "GetTask":
                return await self._get(caller)
            case "ListTasks":
                return await self._list(caller)
            case "CancelTask":
                return await self._cancel(caller)
            case "GetExtendedAgentCard":
                return await extended_card(self._gateway, caller.token, caller.headers)
        if "PushNotificationConfig" in method:
            raise _no_push()
        raise RpcError(METHOD_NOT_FOUND, f"Unknown method: {method[:100]}. Use {', '.join((*_PLAIN, *STREAMED))}.")

    async def _send(self, caller: A2aCaller, streams: bool) -> Json | None:
        send = a2a.read(caller.params, requests.SendMessage)
        options = send.configuration or requests.Configuration()
        if options.task_push_notification_config:
            raise _no_push()
        waits = streams or not options.return_immediately
        with self._stream_slot(caller.token):
            opening = self._resume_task(caller, send) if send.message.task_id else self._start_task(caller, send, waits)
            async with opening as (task, updates):
                if streams:
                    await self._stream(caller, task, updates, lambda state: state.is_settled)
                    return None
                while waits and not task.state.is_settled:
                    task = await anext(updates)
                return {"task": views.whole(await self._count_reads(task))}

    @asynccontextmanager
    async def _start_task(
        self, caller: A2aCaller, send: requests.SendMessage, waits: bool
    ) -> AsyncIterator[tuple[StoredTask, AsyncGenerator[StoredTask]]]:
        """Start a task for a new message, and yield it with its updates."""
        gateway, token, metadata = self._gateway, caller.token, send.metadata or {}
        params = requests.tool_call(send.message, self._limits.json_depth)
        context_id = agent_of(token, {}, {eras.AGENT: send.message.context_id}).label
        label = agent_of(token, caller.headers, metadata, context_id).label
        agent = Agent(token.id, label or str(uuid4()))
        trace, context_id = Trace.received(metadata, caller.headers), context_id or agent.label
        task = StoredTask(token.id, str(uuid4()), context_id, agent.label, gateway.clock.now(), trace_id=trace.trace_id)
        params["_meta"] = {"progressToken": task.id}
        call = Call(token, agent, TOOL_CALL, params, trace, capabilities=CAPABILITIES)
        runner = TaskRunner(gateway, call, task, is_new_agent=not label)
        try:
            if not await gateway.a2a_tasks.open(task):
                most = self._limits.tasks_per_token
                raise busy(f"Your token has {most} tasks open (limits.tasks_per_token).").to_error()
        except NotSaved as unsaved:  # The pipeline records the refusal, or says that it cannot if the disk is full.
            call.cancel(unsaved.refusal)
        runner.present = waits
        gateway.tasks.spawn(runner.run())
        try:
            async with self._watch_task(token, task.id) as watched:
                yield watched
        finally:
            runner.present = False

    @asynccontextmanager
    async def _resume_task(
        self, caller: A2aCaller, send: requests.SendMessage
    ) -> AsyncIterator[tuple[StoredTask, AsyncGenerator[StoredTask]]]:
        """Pass a message's answers to the task that asked for them, and yield the task with its updates."""
        store, message = self._gateway.a2a_tasks, send.message
        self._refuse_if_halted(caller.token)
        if (task := await store.get(caller.token.id, message.task_id or "")) is None:
            raise _not_found()
        if message.context_id and message.context_id != task.context_id:
            raise RpcError(INVALID_PARAMS, "The contextId is not that of the task.")
        if not task.asked:
            advice = "For another call, leave taskId out."
            raise RpcError(a2a.UNSUPPORTED_OPERATION, f"The task is {task.state.word}, and asks for nothing. {advice}")
        answers = requests.input_responses(message, task.asked, self._limits.json_depth)
        if not await store.answer(task.token_id, task.id, answers.keys(), encode(answers)):
            raise RpcError(a2a.UNSUPPORTED_OPERATION, "The task no longer asks for that. See GetTask.")
        async with self._watch_task(caller.token, task.id) as watched:
            yield watched

    async def _subscribe(self, caller: A2aCaller) -> None:
        self._refuse_if_halted(caller.token)
        with self._stream_slot(caller.token):
            async with self._watch_task(caller.token, a2a.read(caller.params, requests.OneTask).id) as (task, updates):
                if task.state.is_final:
                    raise RpcError(a2a.UNSUPPORTED_OPERATION, f"The task is {task.state.word}. Use GetTask.")
                await self._stream(caller, task, updates, lambda state: state.is_final)

    async def _stream(
        self, caller: A2aCaller, task: StoredTask, updates: AsyncGenerator[StoredTask], is_last: Callable[[State], bool]
    ) -> None:
        caller.push({"task": views.whole(await self._count_reads(task))}, True)
        while not is_last(task.state):
            task = await self._count_reads(await anext(updates))
            for event in views.events(task):
                caller.push(event, task.state.is_settled)

    async def _get(self, caller: A2aCaller) -> Json:
        self._refuse_if_halted(caller.token)
        task = await self._gateway.a2a_tasks.get(caller.token.id, a2a.read(caller.params, requests.OneTask).id)
        if task is None:
            raise _not_found()
        return views.whole(await self._count_reads(task))

    async def _list(self, caller: A2aCaller) -> Json:
        self._refuse_if_halted(caller.token)
        wanted = a2a.read(caller.params, requests.ListTasks)
        size, since = wanted.page_size or _PAGE_SIZE, wanted.status_timestamp_after
        state = None if wanted.status is State.UNSPECIFIED else wanted.status
        query = Query(size + 1, wanted.context_id or None, state, since.timestamp() if since else 0, _position(wanted))
        tasks, total = await self._gateway.a2a_tasks.find(caller.token.id, query)
        for task in tasks[:size]:
            await self._collect_tags(task)
        return {
            "tasks": [views.whole(task, bool(wanted.include_artifacts)) for task in tasks[:size]],
            "nextPageToken": "{!r}_{}".format(*tasks[size - 1].place) if len(tasks) > size else "",
            "pageSize": size,
            "totalSize": total,
        }

    async def _cancel(self, caller: A2aCaller) -> Json:
        with self._stream_slot(caller.token):
            async with self._watch_task(caller.token, a2a.read(caller.params, requests.OneTask).id) as (task, updates):
                if not task.state.is_final:
                    await self._gateway.a2a_tasks.cancel(task.token_id, task.id)
                    while not task.state.is_final:
                        task = await anext(updates)
                    if task.state is State.CANCELED:
                        return views.whole(task)
        raise RpcError(a2a.NOT_CANCELABLE, f"The task is already {task.state.word}.")

    @asynccontextmanager
    async def _watch_task(
        self, token: Token, task_id: str
    ) -> AsyncIterator[tuple[StoredTask, AsyncGenerator[StoredTask]]]:
        """Yield a task as it is now, and its later updates."""
        async with aclosing(self._gateway.a2a_tasks.follow(token.id, task_id)) as updates:
            if (task := await anext(updates, None)) is None:
                raise _not_found()
            yield task, updates

    @contextmanager
    def _stream_slot(self, token: Token) -> Iterator[None]:
        """Count a waiting request against `limits.streams_per_token`."""
        if self._waiting_requests[token.id] >= (most := self._limits.streams_per_token):
            raise busy(f"Your token has {most} requests waiting on tasks (limits.streams_per_token).").to_error()
        self._waiting_requests[token.id] += 1
        try:
            yield
        finally:
            self._waiting_requests[token.id] -= 1
            if not self._waiting_requests[token.id]:
                del self._waiting_requests[token.id]

    async def _count_reads(self, task: StoredTask) -> StoredTask:
        """Record a task's flow tags and its reads of shared state, now that its result is on the way to the caller."""
        await self._collect_tags(task)
        if task.reads and (reads := await self._gateway.a2a_tasks.take_reads(task.token_id, task.id)):
            await self._gateway.guards[SharedStateGuard].store.observe(Agent(task.token_id, task.label).id, reads)
        return task

    async def _collect_tags(self, task: StoredTask) -> None:
        """A stored task can outlast the tags that its call brought."""
        if task.flow:
            agent, source = Agent(task.token_id, task.label), Source(f"the A2A task {task.id}")
            try:
                await self._gateway.guards[FlowGuard].collect(agent, task.flow, source, has_run=True)
            except Refusal as refusal:
                raise refusal.to_error() from None

    def _refuse_if_halted(self, token: Token) -> None:
        if halted := self._gateway.guards.refusal(token.id):
            raise halted.to_error()


def _position(wanted: requests.ListTasks) -> tuple[float, str] | None:
    if not wanted.page_token:
        return None
    try:
        updated, task_id = wanted.page_token.split("_")
        return float(updated), task_id
    except ValueError:
        raise RpcError(INVALID_PARAMS, "The pageToken is not one that this gateway gave out.") from None
