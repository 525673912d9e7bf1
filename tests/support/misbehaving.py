"""An MCP server that misbehaves on request. As a program it speaks stdio, on the standard library alone.

It has a query, `read`, and a mutation, `write`. Their arguments say what to do:

    keep      remember this value; every result tells what is remembered
    result    answer with this result
    raw       answer with this text, in which ID stands for the request's id (Latin-1, so any byte can be sent)
    size      pad the result with this many characters
    depth     nest the result this deep
    progress  report progress first
    hang      never answer
    wait      answer after this many seconds (stdio)
    block     answer nothing, not even a ping, until this file exists (stdio)
    pieces    write the answer this many bytes at a time (stdio)
    die       exit, or hang up

Its options are `era` (modern, legacy or both), `tools`, `pages`, `loop` and `list_error`; and on stdio `discover`
(ignore or die), `gate` (a file to wait for), `banner` and `stubborn` (it outlives its input and SIGTERM).
"""

import json
import os
import signal
import sys
import threading
import time

MODERN = "2026-07-28"
VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
TOOLS = [
    {"name": "read", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}},
    {"name": "write", "inputSchema": {"type": "object"}},
]


def stdio(folder=None, **options):
    """The connector's settings. With a folder, options are read from its options.json at every start."""
    if folder:
        (folder / "options.json").write_text(json.dumps(options))
    return {"command": sys.executable, "args": ["-I", "-S", __file__, *([] if folder else [json.dumps(options)])]}


def journal(folder, method):
    """What the children that ran in a folder were sent."""
    path = folder / "journal"
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [message for message in map(json.loads, lines) if message.get("method") == method]


def told(result):
    """What a call that went well says of the server's state."""
    assert not result.get("isError"), result
    return json.loads(result["content"][0]["text"])


def arguments_of(message):
    return message.get("params", {}).get("arguments") or {}


def is_modern(message):
    return VERSION_KEY in message.get("params", {}).get("_meta", {})


def encoded(**fields):
    return json.dumps({"jsonrpc": "2.0", **fields}).encode()


def error(request_id, code, text):
    return encoded(id=request_id, error={"code": code, "message": text})


def progress(message):
    token = message["params"]["_meta"]["progressToken"]
    return encoded(method="notifications/progress", params={"progressToken": token, "progress": time.time()})


class Session:
    def __init__(self, options):
        self.options, self.kept = options, None

    def answer(self, message):
        method, era = message["method"], self.options.get("era", "legacy")
        hello = {"capabilities": {"tools": {}, "resources": {"subscribe": True}}}
        if method == "server/discover" and era != "legacy":
            result = hello | {"supportedVersions": [MODERN]}
        elif method == "initialize" and era != "modern":
            result = hello | {"protocolVersion": "2025-11-25", "serverInfo": {"name": "bad", "version": "1"}}
        elif method == "tools/list" and self.options.get("list_error"):
            return error(message["id"], -32603, "the database is down")
        elif method == "tools/list":
            result = self.page(message["params"].get("cursor"))
        elif method == "resources/list":
            result = {"resources": [{"uri": "bad://thing"}]}
        elif method == "tools/call":
            return self.call(message)
        else:
            return error(message["id"], -32601, "Method not found")
        return encoded(id=message["id"], result=result)

    def page(self, cursor):
        if "pages" not in self.options:
            return {"tools": TOOLS + self.options.get("tools", [])}
        number = 0 if cursor is None else len(cursor) + 1  # the first cursor is the empty string
        last = number + 1 == self.options["pages"]
        following = ("" if self.options.get("loop") else None) if last else "x" * number
        return {"tools": [{"name": f"page{number}", "inputSchema": {"type": "object"}}], "nextCursor": following}

    def call(self, message):
        asked = arguments_of(message)
        if "raw" in asked:
            return asked["raw"].replace("ID", str(message["id"])).encode("latin-1")
        if "depth" in asked:
            nest = b"[" * asked["depth"] + b"]" * asked["depth"]
            return b'{"result":{"content":[],"nest":%b},"jsonrpc":"2.0","id":%d}' % (nest, message["id"])
        self.kept = asked.get("keep", self.kept)
        state = {"kept": self.kept, "pid": os.getpid(), "modern": is_modern(message), "tool": message["params"]["name"]}
        state |= {"asked": asked, "pad": "é" * asked.get("size", 0)}
        if asked.get("surroundings"):
            state |= {"folder": os.getcwd(), "variables": sorted(os.environ), "group": os.getpgrp()}
        result = asked.get("result", {"content": [{"type": "text", "text": json.dumps(state, ensure_ascii=False)}]})
        return json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}, ensure_ascii=False).encode()


def main():
    with open("options.json" if len(sys.argv) == 1 else os.devnull) as file:
        options = json.loads(file.read() or sys.argv[1])
    session, writing, running = Session(options), threading.Lock(), []

    def write(line, piece=None):
        line += b"\r\n" if piece else b"\n"
        with writing:
            for start in range(0, len(line), piece or len(line)):
                sys.stdout.buffer.write(line[start : start + (piece or len(line))])
                sys.stdout.buffer.flush()

    def serve(message):
        asked = arguments_of(message)
        if options.get("banner"):
            write(b'Listening!\n\n{"level": "info", "id": 2}\n[1]\n\xff\nGot ' + encoded(**message))
        if asked.get("die") or (message["method"], options.get("discover")) == ("server/discover", "die"):
            print("out of cheese", file=sys.stderr, flush=True)
            os._exit(3)
        if asked.get("quote"):
            write(b"Its backend said " + encoded(id=message["id"], result={"content": []}))
        if asked.get("progress"):
            write(progress(message))
        if asked.get("hang") or (message["method"], options.get("discover")) == ("server/discover", "ignore"):
            return
        while "block" in asked and not os.path.exists(asked["block"]):
            time.sleep(0.005)
        if "wait" in asked:
            running.append(message)
            time.sleep(asked["wait"])
            asked["overlapped"] = len(running) > 1
            running.remove(message)
        write(asked.get("printed", "").encode() + session.answer(message), asked.get("pieces"))

    if options.get("stubborn"):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    while "gate" in options and not os.path.exists(options["gate"]):
        time.sleep(0.005)
    with open("journal", "ab", buffering=0) as record:
        for line in sys.stdin.buffer:
            record.write(line)
            message = json.loads(line)
            if "wait" in arguments_of(message):
                threading.Thread(target=serve, args=[message], daemon=True).start()
            elif "id" in message and "method" in message:
                serve(message)
    time.sleep(60 if options.get("stubborn") else 0)


if __name__ == "__main__":
    main()
