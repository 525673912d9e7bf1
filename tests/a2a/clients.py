"""The official A2A client, and one of plain dicts for what that one hides or will not send."""

from contextlib import asynccontextmanager

import httpx
from a2a import types
from a2a.client import ClientConfig, create_client
from google.protobuf.json_format import MessageToDict, ParseDict

from swarmgate.protocol import eras
from tests.support.gateway import messages

LARGE = 9007199254740993  # no double holds it


@asynccontextmanager
async def sdk_client(url, token, **config):
    async with httpx.AsyncClient(headers={"authorization": f"Bearer {token}"}, trust_env=False, verify=False) as http:
        yield await create_client(url, ClientConfig(httpx_client=http, **config))


def sending(*parts, **ids):
    return {"message": {"messageId": "m", "role": "ROLE_USER", "parts": list(parts), **ids}}


def calling(tool, arguments=None, **ids):
    return sending({"data": {"tool": tool, "arguments": arguments or {}}}, **ids)


async def events(client, params):
    async for event in client.send_message(ParseDict(params, types.SendMessageRequest())):
        yield MessageToDict(event)


async def last(client, params):
    return [event async for event in events(client, params)][-1]


def state(holder):
    return holder["status"]["state"].removeprefix("TASK_STATE_")


def said(task):
    """A task's text, whether it is a result or not."""
    holder = task["artifacts"][0] if task.get("artifacts") else task["status"]["message"]
    return "\n".join(part["text"] for part in holder["parts"] if "text" in part)


def code(task):
    return task["status"].get("message", {}).get("metadata", {}).get(eras.ERROR)


class Plain:
    def __init__(self, running, token, context=None):
        self.http, self.url, self.context = running.http, f"{running.url}/a2a", context
        self.headers = {"authorization": f"Bearer {token}", "a2a-version": "1.0"}

    def post(self, method, params):
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return self.http.post(self.url, json=body, headers=self.headers)

    async def request(self, method, params):
        async with self.post(method, params) as response:
            return [message async for message in messages(response)][-1]

    async def result(self, method, **params):
        response = await self.request(method, params)
        assert "result" in response, response
        return response["result"]

    async def error(self, method, **params):
        return (await self.request(method, params))["error"]

    async def task(self, tool, arguments=None, wait=True):
        params = calling(tool, arguments, **({"contextId": self.context} if self.context else {}))
        return (await self.result("SendMessage", **params, configuration={"returnImmediately": not wait}))["task"]

    async def call(self, tool, arguments):
        """In the shape of an MCP result."""
        task = await self.task(tool, arguments)
        holder = task["artifacts"][0] if task["artifacts"] else task["status"]["message"]
        return {"content": holder["parts"], "_meta": holder.get("metadata")}
