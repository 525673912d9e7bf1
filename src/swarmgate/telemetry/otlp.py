"""OTLP's protobuf messages. They are slow to import, so only what is configured to send them imports this."""

import socket
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2 as logs
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as traces
from opentelemetry.proto.logs.v1.logs_pb2 import SEVERITY_NUMBER_INFO
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from swarmgate import __version__
from swarmgate.protocol.refusal import Outcome
from swarmgate.telemetry.finished import FinishedCall
from swarmgate.telemetry.posting import Undelivered

HEADERS = {"content-type": "application/x-protobuf"}
_FAULTS = (Outcome.UPSTREAM, Outcome.GATEWAY)  # as with HTTP's 4xx, a caller's mistake is no error of the server
_NAME_OF = {"tools/call": "gen_ai.tool.name", "prompts/get": "gen_ai.prompt.name"}


class Log(NamedTuple):
    time: float
    body: str
    attributes: Mapping[str, object]
    trace_id: bytes = b""
    span_id: bytes = b""


def _describe(attributes: Any, values: Mapping[str, object]) -> None:
    for key, value in values.items():
        if isinstance(value, int):
            attributes.add(key=key).value.int_value = value
        elif value:
            attributes.add(key=key).value.string_value = str(value)


def _introduce(resource: Any, scope: Any, service: str) -> None:
    about = {"service.name": service, "service.version": __version__, "host.name": socket.gethostname()}
    _describe(resource.attributes, about)
    scope.name, scope.version = "swarmgate", __version__


def spans_request(service: str, calls: Iterable[tuple[float, FinishedCall]]) -> bytes:
    """Each call comes after the time at which it ended. An event marks the end of each stage."""
    request = traces.ExportTraceServiceRequest()
    group = (resource := request.resource_spans.add()).scope_spans.add()
    _introduce(resource.resource, group.scope, service)
    for ended, call in calls:
        end, trace = int(ended * 1e9), call.trace
        at = end - sum(int(milliseconds * 1e6) for milliseconds in call.stages.values())
        span = group.spans.add(
            trace_id=bytes.fromhex(trace.trace_id),
            span_id=bytes.fromhex(trace.span_id),
            parent_span_id=bytes.fromhex(trace.parent_id or ""),
            name=f"{call.method} {call.tool}".rstrip(),
            kind=Span.SPAN_KIND_SERVER,
            start_time_unix_nano=at,
            end_time_unix_nano=end,
        )
        for stage, milliseconds in call.stages.items():
            span.events.add(name=stage, time_unix_nano=(at := at + int(milliseconds * 1e6)))
        about = {"mcp.method.name": call.method, _NAME_OF.get(call.method, ""): call.tool}
        about |= {"swarmgate.connector": call.connector, "swarmgate.token": call.token}
        about |= {"swarmgate.outcome": call.outcome, "swarmgate.code": call.code}
        if call.outcome in _FAULTS:
            span.status.code, about["error.type"] = Status.STATUS_CODE_ERROR, call.code or call.outcome
        _describe(span.attributes, about)
    return bytes(request.SerializeToString())


def logs_request(service: str, now: float, entries: Iterable[Log]) -> bytes:
    request = logs.ExportLogsServiceRequest()
    group = (resource := request.resource_logs.add()).scope_logs.add()
    _introduce(resource.resource, group.scope, service)
    for entry in entries:
        record = group.log_records.add(
            time_unix_nano=int(entry.time * 1e9),
            observed_time_unix_nano=int(now * 1e9),
            severity_number=SEVERITY_NUMBER_INFO,
            trace_id=entry.trace_id,
            span_id=entry.span_id,
        )
        record.body.string_value = entry.body
        _describe(record.attributes, entry.attributes)
    return bytes(request.SerializeToString())


def rejected_spans(reply: bytes) -> int:
    return int(_partial(traces.ExportTraceServiceResponse, reply).rejected_spans)


def rejected_logs(reply: bytes) -> int:
    return int(_partial(logs.ExportLogsServiceResponse, reply).rejected_log_records)


def _partial(kind: Any, reply: bytes) -> Any:
    try:
        return kind.FromString(reply).partial_success
    except DecodeError:
        raise Undelivered("its answer is not OTLP in protobuf; check the address") from None
