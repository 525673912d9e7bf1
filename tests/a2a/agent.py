"""An agent on the official SDK. The text of a message says what it does."""

import asyncio
from contextlib import asynccontextmanager

from a2a import types
from a2a.helpers.proto_helpers import (
    get_data_parts,
    new_data_part,
    new_raw_part,
    new_task_from_user_message,
    new_text_message,
    new_text_part,
)
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from starlette.applications import Starlette

from tests.support.servers import asgi_server


class Planner(AgentExecutor):
    def __init__(self):
        self.go, self.began, self.cancelled = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self.headers = []

    async def execute(self, context, queue):
        self.headers.append(context.call_context.state["headers"])
        text, task = context.get_user_input(), TaskUpdater(queue, context.task_id, context.context_id)
        if text == "hello":
            return await queue.enqueue_event(new_text_message("hi", context_id=context.context_id))
        if not context.current_task:
            await queue.enqueue_event(new_task_from_user_message(context.message))
        if text == "book":
            return await task.requires_input(new_text_message("Which day?"))
        if text == "break":
            return await task.failed(new_text_message("No seats."))
        await task.start_work(new_text_message("thinking"))
        if text == "slow":
            self.began.set()
            await self.go.wait()
        await task.add_artifact([new_text_part(f"{text}: ask ann@exam")], "plan", "plan")
        more = [new_text_part("ple.com"), *map(new_data_part, get_data_parts(context.message.parts))]
        await task.add_artifact([*more, new_raw_part(b"\0\1\2", "image/png")], "plan", append=True, last_chunk=True)
        return await task.complete()

    async def cancel(self, context, queue):
        self.cancelled.set()
        await TaskUpdater(queue, context.task_id, context.context_id).cancel()


@asynccontextmanager
async def serving_agent(streaming=True, points_to=None, version="1.0"):
    app, planner = Starlette(), Planner()
    async with asgi_server(app) as url:
        interface = {"url": f"{points_to or url}/rpc", "protocol_binding": "JSONRPC", "protocol_version": version}
        card = types.AgentCard(
            name="Planner",
            description="Plans trips.",
            supported_interfaces=[interface],
            capabilities={"streaming": streaming},
            security_requirements=[{"schemes": {"staff": {}}}],
            skills=[{"id": "book", "name": "Booking", "description": "Books a seat."}],
        )
        handler = DefaultRequestHandler(planner, InMemoryTaskStore(), card)
        app.router.routes += [*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/rpc")]
        planner.url = url
        try:
            yield planner
        finally:
            planner.go.set()
            await handler.aclose()
