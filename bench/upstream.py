"""An MCP server in both eras that costs as little as possible, so that what is in front of it is what is measured."""

import asyncio
import sys

import httptools
import msgspec
import uvloop

from bench.payloads import articles, customers, records

SCHEMA = {
    "type": "object",
    "properties": {"kb": {"type": "integer", "minimum": 1}, "key": {"type": "string"}},
    "required": ["kb", "key"],
}
TOOLS = [
    {"name": "read", "inputSchema": SCHEMA, "annotations": {"readOnlyHint": True}},
    {"name": "write", "inputSchema": SCHEMA},
    {"name": "write_many", "inputSchema": {"type": "object", "properties": {"keys": {"type": "array"}}}},
]
CAPABILITIES = {"tools": {}}
NOT_CACHED = {"ttlMs": 0, "cacheScope": "private"}


def result_of(method, params):
    if method == "tools/call":
        kb, key, form = (params["arguments"].get(name) for name in ("kb", "key", "form"))
        structured = {"structuredContent": {"customers": records(kb)}} if form == "structured" else {}
        text = articles(kb) if form == "clean" else customers(1 if structured else kb)
        return {"content": [{"type": "text", "text": each} for each in (text, key)], **structured}
    if method == "initialize":
        info = {"name": "bench", "version": "1"}
        return {"protocolVersion": params["protocolVersion"], "capabilities": CAPABILITIES, "serverInfo": info}
    if method == "server/discover":
        return {"supportedVersions": ["2026-07-28"], "capabilities": CAPABILITIES, **NOT_CACHED}
    return {"tools": TOOLS, **NOT_CACHED}


class Connection(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport, self.body = transport, b""
        self.parser = httptools.HttpRequestParser(self)

    def data_received(self, data):
        self.parser.feed_data(data)

    def on_body(self, body):
        self.body += body

    def on_message_complete(self):
        message, self.body = msgspec.json.decode(self.body or b"{}"), b""
        if "id" not in message:
            status = b"202 Accepted" if message else b"405 Method Not Allowed"
            self.transport.write(b"HTTP/1.1 %b\r\ncontent-length: 0\r\n\r\n" % status)
            return
        result = result_of(message["method"], message.get("params")) | {"resultType": "complete"}
        body = msgspec.json.encode({"jsonrpc": "2.0", "id": message["id"], "result": result})
        session = b"mcp-session-id: bench\r\n" if message["method"] == "initialize" else b""
        head = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\n%bcontent-length: %d\r\n\r\n"
        self.transport.write(head % (session, len(body)) + body)


async def main():
    TOOLS.extend({"name": f"tool_{n}", "inputSchema": SCHEMA} for n in range(len(TOOLS), int(sys.argv[2])))
    server = await asyncio.get_running_loop().create_server(Connection, "127.0.0.1", int(sys.argv[1]), backlog=1024)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(main())
