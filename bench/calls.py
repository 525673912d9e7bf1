"""The gateway with every protection on, beside an ungoverned proxy on the official SDK, on one upstream."""

from bench.load import Caller, interleave
from bench.payloads import articles, customers, masked_customers
from bench.rig import MEASURED_CORE, print_table
from tests.support.ports import free_port

ROWS = [("query", kb, connections) for kb in (1, 100) for connections in (1, 16, 100)]
ROWS += [("clean query", 100, 16), ("mutation", 1, 16)]
FIGURES = (("rate", ",.0f"), ("p50", ".1f"), ("p99", ".1f"), ("cpu", ",.0f"))


def checked(tool, kb, expected, **more):
    async def step(caller):
        key = f"k{id(caller):x}n{caller.next_id}"
        content = (await caller.call(tool, {"kb": kb, "key": key, **more}))["content"]
        if content[0]["text"] != expected or content[1]["text"] != key:
            raise RuntimeError(f"{tool} gave a wrong reply: {str(content)[:500]}")

    return step


def governed(rig, upstream, era):
    headers = {"authorization": "Bearer ${secret:upstream}"}
    connector = {"url": f"http://127.0.0.1:{upstream.port}/mcp", "era": era, "headers": headers}
    # A result of 100 KB must come back whole, on one page.
    return rig.gateway({"up": connector}, limits={"sessions_per_token": 100, "result_size": "256KB"})


def sdk_proxy(rig, upstream, era):
    port = free_port()
    return rig.start(["-m", "bench.sdk_proxy", port, f"http://127.0.0.1:{upstream.port}/mcp", era], port, MEASURED_CORE)


def steps_for(kind, kb):
    """For the gateway, and for the proxy."""
    if kind == "clean query":
        return [checked(tool, kb, articles(kb), form="clean") for tool in ("up__read", "read")]
    tool = "read" if kind == "query" else "write"
    return checked(f"up__{tool}", kb, masked_customers(kb)), checked(tool, kb, customers(kb))


async def run(rig):
    upstream, rows, processes = rig.upstream(), [], []
    for era in ("modern", "legacy"):
        gateway, proxy = governed(rig, upstream, era), sdk_proxy(rig, upstream, era)
        idle = [server.megabytes() for server in (gateway, proxy)]
        peak = idle
        for kind, kb, connections in ROWS:
            name = f"{era}, {kb} KB {kind}, {connections}"
            if rig.only not in name:
                continue
            contenders = [
                (server, [await Caller.connect(server, era) for _ in range(connections)], step)
                for server, step in zip((gateway, proxy), steps_for(kind, kb), strict=True)
            ]
            ours, theirs = await interleave(rig, contenders)
            peak = [max(most, server.megabytes()) for most, server in zip(peak, (gateway, proxy), strict=True)]
            for caller in (caller for _, callers, _ in contenders for caller in callers):
                await caller.close()
            pairs = [f"{getattr(ours, key):{form}} / {getattr(theirs, key):{form}}" for key, form in FIGURES]
            rows.append([name, f"{ours.over(theirs):.2f}", *pairs])
        for name, server, before, most in zip(("gateway", "SDK proxy"), (gateway, proxy), idle, peak, strict=True):
            processes.append([f"{name}, {era}", f"{server.ready_after:.2f}", f"{before:.0f}", f"{most:.0f}"])
            server.stop()
    columns = ["Era, result, connections", "Ratio", "Calls a second", "p50 ms", "p99 ms", "CPU µs a call"]
    print_table("Calls: gateway / SDK proxy", columns, rows)
    print_table("Start and memory", ["Process", "Ready after s", "Idle MB", "Most MB after a row"], processes)
