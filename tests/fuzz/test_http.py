"""HTTP in both directions. The transport is a recorder, so that each test decides where the bytes are cut."""

import asyncio
import gzip
import re
import socket
from types import SimpleNamespace
from urllib.parse import parse_qsl, quote

import h11
import pytest
from yarl import URL

from swarmgate.connectors.rest.results import RestAnswer
from swarmgate.egress import EgressDenied, Reply, Unanswered
from swarmgate.egress.connection import ClientConnection
from swarmgate.egress.cookies import CookieStore
from swarmgate.egress.outgoing import Outgoing, RequestTemplate
from swarmgate.egress.replies import as_utf8
from swarmgate.protocol import jsonrpc
from swarmgate.protocol.challenges import bearer_challenge
from swarmgate.server.http import HttpConnection, HttpServer
from tests.fuzz.chance import chances, cut, damaged, damaged_bytes

FRAMING = [
    "\r\nContent-Length: 3",
    "\r\nTransfer-Encoding: chunked",
    "\r\nTransfer-Encoding: gzip",
    "0\r\n\r\n",
    ";a=b",
]
SITE = URL("https://site.test/a/b")


class Recorder(asyncio.Transport):
    def __init__(self):
        super().__init__()
        self.written, self.closed = b"", False

    def write(self, data):
        self.written += data

    def close(self):
        self.closed = True

    abort = write_eof = close
    pause_reading = resume_reading = get_write_buffer_size = lambda self: 0

    def is_closing(self):
        return self.closed

    def can_write_eof(self):
        return True


def framed(chance, body):
    """The last headers of a message, and its body."""
    if chance.random() < 0.5:
        return b"Content-Length: %d\r\n\r\n%b" % (len(body), body)
    chunks = b"".join(b"%x\r\n%b\r\n" % (len(each), each) for each in cut(chance, body) if each)
    return b"Transfer-Encoding: chunked\r\n\r\n%b0\r\n%b\r\n" % (chunks, chance.choice([b"", b"X-A: late\r\n"]))


def read_by_h11(role, data):
    """Each whole message that h11 finds before it meets an error, as its head and its body."""
    found = []
    while data:
        peer, body = h11.Connection(role), b""
        if role is h11.CLIENT:
            peer.send(h11.Request(method="GET", target="/", headers=[("host", "a")]))
        peer.receive_data(data)
        peer.receive_data(b"")
        try:
            while not isinstance(event := peer.next_event(), h11.EndOfMessage):
                if isinstance(event, h11.Request | h11.Response):
                    head = event
                body += event.data if isinstance(event, h11.Data) else b""
        except h11.RemoteProtocolError:
            break
        found.append((head, body))
        data = peer.trailing_data[0]
    return found


async def test_the_server_passes_on_the_requests_that_h11_finds(caplog):
    async def app(scope, receive, send):
        body = b""
        while (message := await receive())["type"] == "http.request":
            body += message["body"]
            if not message["more_body"]:
                seen.append((scope["method"].encode(), dict(scope["headers"]).get(b"x-a"), body))
                await send({"type": "http.response.start", "status": 200})
                await send({"type": "http.response.body", "body": b"ok"})

    def request():
        line = chance.choice([b"POST /mcp?a=%20", b"PUT http://a/b"]) + b" HTTP/1.1\r\nHost: a\r\nX-A: b c \r\n"
        line += chance.choice([b"", b"", b"Connection: Upgrade\r\nUpgrade: h2c\r\n"])
        return line + framed(chance, chance.choice([b"", b"{}", b"GET / HTTP/1.1\r\nHost: a\r\n\r\n"]))

    server, refused = HttpServer(app, 60), 0
    with socket.create_server(("127.0.0.1", 0)) as listener:
        await server.start(listener)
        for chance in chances(600):
            seen, good = [], request() + request()
            data, connection, wire = damaged_bytes(chance, good, FRAMING), HttpConnection(server), Recorder()
            connection.connection_made(wire)
            for piece in filter(None, cut(chance, data)):
                connection.data_received(piece)
                await asyncio.sleep(0)
            for _ in range(8):
                await asyncio.sleep(0)
            connection.connection_lost(None)
            theirs = [(one.method, dict(one.headers).get(b"x-a"), body) for one, body in read_by_h11(h11.SERVER, data)]
            assert seen[: len(theirs)] == theirs[: len(seen)] and (data != good or len(seen) == 2), data
            answers = read_by_h11(h11.CLIENT, wire.written)
            assert [head.status_code for head, _ in answers[: len(seen)]] == [200] * len(seen), data
            for head, body in answers[len(seen) :]:
                assert head.status_code == 400 and "not" in jsonrpc.decode(body, 4)["error"]["message"], data
                refused += 1
        await server.stop(0)
    assert refused > 100 and not caplog.records


async def received(chance, data):
    """The status and body that a connection makes of these bytes, if the server then hangs up."""
    connection, wire = ClientConnection("site.test"), Recorder()
    connection.connection_made(wire)
    sending = asyncio.create_task(connection.send(b"", False))
    await asyncio.sleep(0)
    for piece in filter(None, cut(chance, data)):
        if not wire.closed:
            connection.data_received(piece)
    connection.connection_lost(None)
    try:
        response = await sending
        return response.status, await response.read(10_000)
    except Unanswered as error:
        assert "site.test did not send" in str(error)
        return None


async def test_a_reply_is_the_one_that_h11_finds_or_is_refused():
    agreed = 0
    for chance in chances(1000):
        good = chance.choice([b"", b"HTTP/1.1 103 Hints\r\nLink: </a>\r\n\r\n"]) + b"HTTP/1.1 200 OK\r\nX-A: b\r\n"
        data = damaged_bytes(chance, good + framed(chance, b"one\r\n0\r\n\r\ntwo"), FRAMING)
        if (ours := await received(chance, data)) and (theirs := read_by_h11(h11.CLIENT, data)):
            assert ours == (theirs[0][0].status_code, theirs[0][1]), data
            agreed += 1
    assert agreed > 300


async def test_a_reply_that_is_cut_short_never_passes_for_a_whole_one():
    for chance in chances(500):
        body = chance.randbytes(chance.randint(1, 40))
        coding, sent = chance.choice([(b"", body), (b"Content-Encoding: gzip\r\n", gzip.compress(body))])
        rest = framed(chance, sent)
        if b"chunked" in rest:  # A list may be written over several headers.
            coding += chance.choice([b"", b"Transfer-Encoding: identity\r\n"])
        data = b"HTTP/1.1 200 OK\r\n" + coding + rest
        assert await received(chance, data) == (200, body), data
        assert await received(chance, data := data[: chance.randrange(len(data))]) is None, data


@pytest.mark.filterwarnings("error")
def test_any_cookie_goes_back_in_one_header_and_only_to_its_origin_and_share():
    pieces = [
        "; Domain=.test",
        "; Max-Age",
        "; Max-Age=" + "9" * 400,
        "; Version=1",
        "; Port=",
        "; Expires=1 Jan 99999",
    ]
    returned = 0
    for chance in chances(400):
        good = "id=abcdefghijklmnop1; Path=/a; Expires=Fri, 01 Jan 2100 00:00:00 GMT"
        lines, store = [("set-cookie", damaged(chance, good, pieces)) for _ in range(2)], CookieStore(str)
        store.keep(SimpleNamespace(all_headers=lambda lines=lines: lines), "ann", SITE)
        headers = store.added_to({"cookie": "own=1"}, "ann", SITE)
        [(request, _)] = read_by_h11(h11.SERVER, RequestTemplate("GET", SITE).encode(headers, None))
        assert len(request.headers) == 5 and dict(request.headers)[b"cookie"].startswith(b"own=1"), lines
        assert not store.added_to({}, "bob", SITE) and not store.added_to({}, "ann", SITE.with_host("b.site.test"))
        if "id=abcdefghijklmnop1" in headers["cookie"].split("; "):
            assert b"abcdefghijklmnop1" not in store.hide(b"for abcdefghijklmnop1.", "ann", SITE), lines
            returned += 1
    assert returned > 100


def test_a_link_is_shown_without_the_requests_key_and_with_its_other_fields():
    for chance in chances(500):
        key, page = (quote(damaged(chance, each), safe="") for each in ("made-up-key-1234", "cursor"))
        fields = chance.sample([f"{chance.choice(['api_key', 'api%5Fkey'])}={key}", f"page={page}"], 2)
        link = f'<https://site.test/a?{"&".join(fields)}>; rel="next"'
        answer = RestAnswer.of(Reply(200, SITE, [("link", f"{link}, {link}")], False, b""), [], {"api_key"})
        shown = [dict(parse_qsl(each, True)) for each in re.findall(r"\?(.*?)>", answer.headers["link"])]
        assert shown == [dict(parse_qsl(f"page={page}", True)) | {"api_key": "[REDACTED:secret]"}] * 2, link


def test_any_headers_and_charset_give_a_result_that_can_be_sent_on():
    charsets = ["utf-8", "utf-16", "utf-7", "latin-1", "unicode_escape", "idna", "hex", "utf8mb4", "undefined"]
    for chance in chances(1000):
        kind = f"{chance.choice(['text/plain', 'image/png'])}; charset={chance.choice(charsets)}"
        headers = [
            (name, damaged_bytes(chance, value.encode(), ["*", "*0*", "''", "=a'b'"]).decode(errors="surrogateescape"))
            for name, value in [("content-type", kind), ("location", "/café?a=1")]
        ]
        body = chance.choice([b"", b"+2AA-", rb"\ud800", b"\xff\xfe\0\xd8", b"plain"])
        assert isinstance(as_utf8(body, headers[0][1]), bytes)
        result = RestAnswer.of(Reply(200, SITE, headers, False, body), ["made-up-key-1234"]).result()
        assert jsonrpc.decode(jsonrpc.encode(result), 8) == result, headers


@pytest.mark.parametrize("age", ["Max-Age", "Max-Age=soon", "max-age=" + "9" * 400])
def test_an_unusable_age_costs_no_cookie(age):
    lines, store = [("set-cookie", f"a=1; {age}; Path=/"), ("set-cookie", "b=2; Path=/")], CookieStore(str)
    store.keep(SimpleNamespace(all_headers=lambda: [*lines, ("set-cookie", "c=3; Max-Age=0")]), "ann", SITE)
    assert store.added_to({}, "ann", SITE) == {"cookie": "a=1; b=2"}


def test_a_byte_of_a_header_that_is_not_utf_8_is_shown_as_in_a_url():
    reply = Reply(201, SITE, [("location", "/caf\udce9/é"), ("www-authenticate", "Bearer scope=\udce9")], False, b"")
    assert RestAnswer.of(reply, []).result()["content"][0]["text"] == "HTTP 201 Created, at /caf%E9/é"
    assert (reply.header("location"), bearer_challenge(reply.headers)) == ("/caf%E9/é", {"scope": "%E9"})


def test_a_redirect_to_a_name_that_is_not_punycode_is_refused():
    with pytest.raises(EgressDenied, match="the URL is not valid"):
        Outgoing.read("GET", str(SITE), {}, None).redirected(302, "https://site.xn--test/")
