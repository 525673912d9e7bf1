"""Each wire format, read by someone else's parser."""

import base64
import json
import re
import socket
import ssl
import struct
from contextlib import contextmanager, suppress
from socketserver import BaseRequestHandler, TCPServer
from threading import Thread

import pytest
import trustme
from google.protobuf.json_format import MessageToJson
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest, ExportLogsServiceResponse
from standardwebhooks import Webhook
from syslog_rfc5424_parser import SyslogMessage

from swarmgate.config.limits import Limits
from swarmgate.egress import Egress, EgressDenied
from tests.egress.network import Network
from tests.sinks.checks import caught_up, failing, note, payloads, verified
from tests.sinks.receivers import QUICK
from tests.support.clock import eventually
from tests.support.ports import free_port

SECRET = "whsec_" + base64.b64encode(bytes(range(32))).decode()
HOSTILE = 'é 🐝 "] \\\n12 <0>1 forged'


@pytest.fixture
def deliver(start, shop):
    """Runs a gateway with one sink, named `out`, and makes a call whose arguments must stay behind."""

    async def run(sink, secret=SECRET):
        running = await start(shop, audit={"sinks": {"out": sink}}, limits=QUICK)
        used_by = (await running.perform("secrets/set", name="out", value=secret))["used_by"]
        assert used_by == ([] if "syslog" in sink else ["audit.sinks.out"])
        await (await running.wire(token=await running.token("private-name"))).call("shop__look", {"item": "private"})
        await note(running, text=HOSTILE)
        return running

    return run


async def holds_everything(running, texts):
    data = "\n".join(texts).encode()
    assert await verified(running.folder, data) == len(running.records())
    assert [line["fields"] for line in map(json.loads, texts) if line["type"] == "record"] == running.records()
    assert b"private" not in data


@pytest.mark.parametrize("secret", [SECRET, "any other text"])
async def test_a_webhook_passes_the_reference_library_and_verifies(deliver, receiver, secret):
    running = await deliver({"webhook": receiver.url + "/in", "secret": "${secret:out}"}, secret)
    await caught_up(running, "out")
    for post in receiver.posts:
        Webhook(secret if secret == SECRET else secret.encode()).verify(post.body, post.headers, json_parse=False)
    data = b"".join(post.body for post in receiver.posts)
    assert payloads(data) == running.records() and await verified(running.folder, data) == len(running.records())


async def test_splunk_gets_events_and_must_say_that_it_took_them(deliver, receiver):
    receiver.reply = b"<html>Please sign in</html>"
    running = await deliver({"splunk": receiver.url, "token": "${secret:out}", "index": "agents"})
    await failing(running, "out", "success code")
    receiver.posts.clear()
    receiver.reply = b'{"text":"Success","code":0}'
    await caught_up(running, "out")
    assert {(post.path, post.headers["authorization"]) for post in receiver.posts} == {
        ("/services/collector/event", f"Splunk {SECRET}")
    }
    events = [json.loads(line) for post in receiver.posts for line in post.body.splitlines()]
    assert {(event["index"], event["sourcetype"]) for event in events} == {("agents", "swarmgate:audit")}
    assert all(event.keys() == {"time", "host", "source", "sourcetype", "index", "event"} for event in events)
    assert all(abs(it["time"] - it["event"]["fields"]["time"]) < 0.001 for it in events if "fields" in it["event"])
    await holds_everything(running, [json.dumps(event["event"]) for event in events])


async def test_splunk_says_why_it_refuses_and_a_warning_is_no_refusal(deliver, receiver):
    running = await deliver({"splunk": receiver.url, "token": "${secret:out}"})
    for receiver.status, code, words in ((400, 7, "HTTP 400: the token may not write"), (200, 17, "success code")):
        receiver.reply = b'{"text":"Its own words","code":%d}' % code
        assert "own words" not in (await failing(running, "out", words))["error"]
    for code in (24, 25):
        receiver.reply = b'{"text":"Nearly full","code":%d}' % code
        await note(running)
        await caught_up(running, "out")


async def test_otlp_logs_carry_the_ids_of_the_calls_span(deliver, receiver, caplog):
    running = await deliver({"otlp": receiver.url, "headers": {"authorization": "Bearer ${secret:out}"}})
    await caught_up(running, "out")
    assert {(post.path, post.headers["authorization"]) for post in receiver.posts} == {("/v1/logs", f"Bearer {SECRET}")}
    requests = [ExportLogsServiceRequest.FromString(post.body) for post in receiver.posts]
    logs = [log for request in requests for log in request.resource_logs[0].scope_logs[0].log_records]
    await holds_everything(running, [log.body.string_value for log in logs])
    [log], [call] = [log for log in logs if log.span_id], running.records(event="call")
    assert (log.trace_id.hex(), log.span_id.hex()) == (call["trace_id"], call["call_id"])
    assert {each.key: each.value.string_value for each in log.attributes}["swarmgate.tool"] == "shop__look"
    receiver.reply = ExportLogsServiceResponse(partial_success={"rejected_log_records": 2}).SerializeToString()
    await note(running)
    await caught_up(running, "out")
    assert "rejected 2 audit lines" in caplog.text


async def test_otlp_takes_any_receipt_but_a_web_page(deliver, receiver, caplog):
    running = await deliver({"otlp": receiver.url, "headers": {"x-key": "${secret:out}"}})
    partial = ExportLogsServiceResponse(partial_success={"rejected_log_records": 3})
    like_json = ExportLogsServiceResponse(partial_success={"rejected_log_records": 5, "error_message": "x" * 119})
    assert like_json.SerializeToString().startswith(b"\n{")
    for kind, reply, rejected in [
        ("application/json", b"{}", None),
        ("application/json", b"", None),
        ("application/json", b"null", None),
        ("application/json", b'{"partialSuccess":{},"requestId":"a"}', None),
        ("text/plain", b"OK", None),
        ("Application/JSON; charset=utf-8", MessageToJson(partial).encode(), "3"),
        ("text/plain", b'{"partial_success":{"rejected_log_records":4}}', "4"),
        ("application/x-protobuf", like_json.SerializeToString(), "5"),
    ]:
        await caught_up(running, "out")
        caplog.clear()
        receiver.headers, receiver.reply = {"content-type": kind}, reply
        await note(running)
        await caught_up(running, "out")
        assert set(re.findall(r"rejected (\d+) audit", caplog.text)) == {rejected} - {None}
    receiver.headers, receiver.reply = {"content-type": "text/html"}, b"<p>Sign in</p>"
    await note(running)
    await eventually(lambda: "answered with a web page" in caplog.text)


class _Syslog(BaseRequestHandler):
    def handle(self):
        server, connection, data = self.server, self.request, b""
        with suppress(OSError):
            if server.tls:
                connection = self.secured()
            if server.manner == "dies":
                connection.recv(1)
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            else:
                while chunk := connection.recv(65536):
                    data += chunk
                while data:
                    length, _, data = data.partition(b" ")
                    server.messages.append(SyslogMessage.parse(data[: int(length)].decode("ascii")))
                    data = data[int(length) :]
                if server.tls and server.manner == "answers":
                    connection.unwrap()
        connection.close()

    def secured(self):
        """After refusing a client it reads on, so that only its alert tells of the refusal, and no reset."""
        with self.request.dup() as plain:
            try:
                return self.server.tls.wrap_socket(self.request, server_side=True)
            except ssl.SSLError:
                while plain.recv(65536):
                    pass
                raise


@contextmanager
def syslog_server(tls, manner):
    with TCPServer(("127.0.0.1", free_port()), _Syslog) as server:
        server.tls, server.manner, server.messages, server.port = tls, manner, [], server.server_address[1]
        Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.fixture
def mutual_tls(tmp_path):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.configure_trust(tls)
    tls.verify_mode = ssl.CERT_REQUIRED
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("gateway.example").private_key_and_cert_chain_pem.write_to_path(tmp_path / "own.pem")
    return tls


@pytest.mark.parametrize(("scheme", "manner"), [("tcp", "closes"), ("tls", "answers"), ("tls", "closes")])
async def test_syslog_is_framed_by_length_and_a_reset_loses_nothing(deliver, stack, mutual_tls, scheme, manner):
    server = stack.enter_context(syslog_server(mutual_tls if scheme == "tls" else None, "dies"))
    files = {"ca": "ca.pem", "certificate": "own.pem"} if scheme == "tls" else {}
    running = await deliver({"syslog": f"{scheme}://127.0.0.1:{server.port}", **files})
    assert (await failing(running, "out"))["delivered"] is None
    server.manner = manner
    await caught_up(running, "out")
    assert {(it.facility.value, it.severity.name, it.version, it.appname) for it in server.messages} == {
        (13, "info", 1, "swarmgate")
    }
    assert all(message.msgid == json.loads(message.msg)["type"] for message in server.messages)
    await holds_everything(running, [message.msg for message in server.messages])


async def test_syslog_over_tls_needs_trust_both_ways(start, stack, mutual_tls, tmp_path):
    server = stack.enter_context(syslog_server(mutual_tls, "answers"))
    url = {"syslog": f"tls://127.0.0.1:{server.port}"}
    sinks = {"wary": url, "unknown": url | {"ca": "ca.pem"}, "lost": url | {"ca": "nowhere.pem"}}
    (tmp_path / "wide.pem").write_text((tmp_path / "ca.pem").read_text(), "utf-16")
    sinks |= {"wide": url | {"ca": "wide.pem"}, "keyless": url | {"certificate": "ca.pem"}}
    running = await start({}, audit={"sinks": sinks})
    causes = {"wary": "not trusted", "unknown": "CERTIFICATE_REQUIRED", "lost": "No such file"}
    for name, words in (causes | {"wide": "its ca is saved as UTF-16", "keyless": "holds no private key"}).items():
        assert (await failing(running, name, words))["delivered"] is None
    assert not server.messages


async def test_no_address_is_given_for_a_syslog_host_that_is_link_local():
    network = Network({"logs.example": ["10.0.0.5"], "sly.example": ["10.0.0.5", "169.254.7.7"]})
    egress = Egress(Limits(), network, network.dial)
    assert await egress.addresses("logs.example", 514) == ["10.0.0.5"]
    for host in ("sly.example", "169.254.7.7"):
        with pytest.raises(EgressDenied):
            await egress.addresses(host, 514)
    await egress.close()
    assert not network.dialled
