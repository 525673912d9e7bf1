"""What spans and sinks cost a busy gateway, beside one that has neither. Metrics are always counted."""

import asyncio
import json
import sys
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from prometheus_client.parser import text_string_to_metric_families

from bench.calls import checked
from bench.load import Caller, interleave
from bench.payloads import masked_customers
from bench.rig import LOAD_CORE, print_table
from tests.support.ports import free_port

OFTEN = {"export_interval": "50ms"}  # so that a turn pays for its own exports, and not the next one


class Collector(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        self.wfile.write(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n")


def totals(server, token):
    connection = HTTPConnection("127.0.0.1", server.port, timeout=30)
    connection.request("GET", "/metrics", headers={"authorization": f"Bearer {token}"})
    families = text_string_to_metric_families(connection.getresponse().read().decode())
    samples = [sample for family in families for sample in family.samples if sample.labels.get("fate") != "dropped"]
    return {name: sum(it.value for it in samples if it.name == name) for name in {it.name for it in samples}}


async def require_delivery(rig, server, has_spans):
    """A gateway that dropped its exports would look cheap."""
    token = rig.cli(server.folder, "token", "create", "scraper", "--admin").strip()
    for _ in range(100):
        found = totals(server, token)
        spans = found["swarmgate_calls_total"] if has_spans else 0
        if found["swarmgate_spans_total"] == spans and not found.get("swarmgate_sink_behind_records"):
            return
        await asyncio.sleep(0.1)
    raise RuntimeError(f"Not everything was exported: {json.dumps(found)}")


async def run(rig):
    connectors = {"up": {"url": f"http://127.0.0.1:{rig.upstream().port}/mcp", "era": "modern"}}
    port = free_port()
    rig.start(["-m", "bench.telemetry", port], port, LOAD_CORE)
    url = f"http://127.0.0.1:{port}"
    rows = {
        "neither": {},
        "every span": {"telemetry": {"traces": {"otlp": url}}},
        "file sink": {"audit": {"sinks": {"out": {"file": "audit.jsonl"}}}},
        "OTLP sink": {"audit": {"sinks": {"out": {"otlp": url}}}},
    }
    servers = [rig.gateway(connectors, limits=OFTEN, **settings) for settings in rows.values()]
    step = checked("up__read", 1, masked_customers(1))
    contenders = [(server, [await Caller.connect(server, "modern") for _ in range(16)], step) for server in servers]
    turns = await interleave(rig, contenders)
    for settings, (server, callers, _) in zip(rows.values(), contenders, strict=True):
        await require_delivery(rig, server, "telemetry" in settings)
        for caller in callers:
            await caller.close()
    base = turns[0]
    table = [
        [name, f"{turn.over(base):.2f}", f"{turn.over(base, 'cpu'):.2f}", f"{turn.rate:,.0f}", f"{turn.p99:.1f}"]
        for name, turn in zip(rows, turns, strict=True)
    ]
    columns = ["Exports", "Rate, as a ratio", "CPU a call, as a ratio", "Calls a second", "p99 ms"]
    print_table("Exports: 1 KB queries on 16 connections", columns, table)


if __name__ == "__main__":
    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Collector).serve_forever()
