import asyncio

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from tests.sinks.receivers import QUICK
from tests.support.clock import eventually
from tests.support.gateway import write_config
from tests.telemetry.test_metrics import scrape

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"


def spans(receiver):
    requests = (ExportTraceServiceRequest.FromString(post.body) for post in receiver.taken)
    return [span for request in requests for span in request.resource_spans[0].scope_spans[0].spans]


def about(message):
    return {each.key: each.value.string_value for each in message.attributes}


def look(wire, trace=TRACE, flags="01"):
    return wire.call("shop__look", {"item": "private-item"}, _meta={"traceparent": f"00-{trace}-{PARENT}-{flags}"})


async def fate(running, name, count):
    async def reached():
        return (await scrape(running))("spans_total", fate=name) == count

    await eventually(reached)


async def test_each_call_is_one_span_with_the_ids_and_stages_of_its_record(start, shop, receiver):
    traces = {"otlp": receiver.url + "/", "headers": {"X-Key": "${secret:collector}"}}
    running = await start(shop, telemetry={"traces": traces, "service": "edge"}, limits=QUICK)
    stored = await running.perform("secrets/set", name="collector", value="the-collectors-key")
    assert stored["used_by"] == ["telemetry.traces"]
    wire = await running.wire(token=await running.token("private-name"), label="private-label")
    await look(wire)
    await wire.call("shop__crash")
    await wire.request("tools/call", {"name": "private-guess"})
    await wire.request("resources/read", {"uri": "stock://private-uri"})
    await fate(running, "sent", 4)
    first, crashed, unknown, _ = found = spans(receiver)
    for span, record in zip(found, running.records(event="call"), strict=True):
        assert (span.trace_id.hex(), span.span_id.hex()) == (record["trace_id"], record["call_id"])
        assert [event.name for event in span.events] == [*record["latency_ms"], "record"]
        ends = [span.start_time_unix_nano, *(event.time_unix_nano for event in span.events)]
        for start_, end, milliseconds in zip(ends, ends[1:], record["latency_ms"].values(), strict=False):
            assert abs(end - start_ - milliseconds * 1e6) <= 1
        assert ends[-1] == span.end_time_unix_nano and abs(ends[-1] / 1e9 - record["time"]) < 60
    assert (first.trace_id.hex(), first.parent_span_id.hex(), first.kind) == (TRACE, PARENT, Span.SPAN_KIND_SERVER)
    assert [span.name for span in found] == [
        "tools/call shop__look",
        "tools/call shop__crash",
        "tools/call",
        "resources/read",
    ]
    assert about(first) == {
        "mcp.method.name": "tools/call",
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "shop__look",
        "swarmgate.connector": "shop",
        "swarmgate.token": running.records(event="call")[0]["token"],
        "swarmgate.outcome": "ok",
    }
    assert (crashed.status.code, about(crashed)["error.type"]) == (Status.STATUS_CODE_ERROR, "upstream")
    assert first.status.code == unknown.status.code == Status.STATUS_CODE_UNSET and not crashed.parent_span_id
    for post in receiver.posts:
        assert (post.path, post.headers["content-type"]) == ("/v1/traces", "application/x-protobuf")
        assert (
            post.headers["x-key"] == "the-collectors-key" and b"private" not in post.body and b"shelf" not in post.body
        )
        assert (
            about(ExportTraceServiceRequest.FromString(post.body).resource_spans[0].resource)["service.name"] == "edge"
        )


async def test_a_collector_that_hangs_holds_no_call_and_the_queue_is_bounded(start, shop, receiver):
    receiver.status = 503
    receiver.open.clear()
    running = await start(shop, telemetry={"traces": {"otlp": receiver.url}}, limits=QUICK | {"queued_spans": 3})
    wire = await running.wire()
    await look(wire)
    await eventually(lambda: receiver.posts)
    await asyncio.gather(*(look(wire) for _ in range(7)))
    await fate(running, "dropped", 5)
    receiver.status = 200
    receiver.open.set()
    await fate(running, "sent", 3)
    assert len({span.span_id for span in spans(receiver)}) == len(spans(receiver)) == 3

    receiver.status = 400  # not to be sent again
    await look(wire)
    await fate(running, "dropped", 6)
    receiver.status = 200
    receiver.reply = ExportTraceServiceResponse(partial_success={"rejected_spans": 1}).SerializeToString()
    await look(wire)
    await fate(running, "dropped", 7)
    assert len(spans(receiver)) == 4
    receiver.headers, receiver.reply = {"content-type": "application/json"}, b'{"partialSuccess":{}}'
    await look(wire)
    await fate(running, "sent", 4)


async def test_a_reload_starts_sampled_tracing_and_a_stop_sends_what_is_left(project, shop, receiver):
    limits, kept, left = {"export_interval": "1h"}, "f" * 18 + "7" + "f" * 13, "1" * 18 + "8" + "0" * 13
    async with project(shop, limits=limits).run() as running:
        wire = await running.wire()
        await look(wire, kept)
        traces = {"otlp": receiver.url + "/v1/traces", "sample": "50%"}
        write_config(running.folder, shop, limits=limits, telemetry={"traces": traces})
        assert (await running.perform("config/reload"))["settings"] == ["telemetry"]
        for trace, flags in ((kept, "01"), (left, "01"), (kept, "00"), (kept, "03")):
            await look(wire, trace, flags)
        assert not receiver.posts
    assert [span.trace_id.hex() for span in spans(receiver)] == [kept, kept]
    assert [post.path for post in receiver.posts] == ["/v1/traces"]
