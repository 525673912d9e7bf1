"""A gateway that serves HTTPS itself."""

import asyncio
import socket
import ssl
from datetime import UTC, datetime
from urllib.parse import urlsplit

import aiohttp
import httpx2
import pytest
from cryptography.hazmat.primitives import serialization
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from swarmgate.onboarding.trust import connection_to
from swarmgate.reload.certificate import SERVED
from swarmgate.server.http import HttpServer
from tests.server.certificates import HOST, TLS, issue, trusting
from tests.support.clock import eventually
from tests.support.gateway import ERAS


@pytest.fixture
def secure(tmp_path, start, stack):
    async def run(connectors=None, **settings):
        first = issue(tmp_path, HOST, "127.0.0.1")
        running = await start(connectors or {}, tls=TLS, **settings)
        running.first, running.port = first, urlsplit(running.url).port
        connector = aiohttp.TCPConnector(ssl=trusting())
        running.http = await stack.enter_async_context(aiohttp.ClientSession(connector=connector))
        return running

    return run


async def served(running):
    _, writer = await asyncio.open_connection("127.0.0.1", running.port, ssl=trusting(), server_hostname=HOST)
    certificate = writer.get_extra_info("ssl_object").getpeercert(binary_form=True)
    writer.close()
    return certificate


async def test_clients_are_served_and_given_https_addresses(secure):
    running = await secure(
        auth={"oidc": {"issuer": "https://127.0.0.1:1", "audience": "a", "grants": [{"allow": ["*"]}]}}
    )
    token, own = await running.token(role="admin"), f"{HOST}:{running.port}"
    for era in ERAS:
        async with httpx2.AsyncClient(
            headers={"authorization": f"Bearer {token}"}, verify=trusting(), trust_env=False
        ) as http:
            transport = streamable_http_client(f"{running.url}/mcp", http_client=http)
            async with Client(transport, mode="auto" if era == "modern" else "legacy") as client:
                assert "gateway__more" in [tool.name for tool in (await client.list_tools()).tools]
    for path, field in (("oauth-protected-resource", "resource"), ("agent-card.json", None)):
        async with running.http.get(f"{running.url}/.well-known/{path}", headers={"host": own}) as response:
            assert f"https://{own}/{'mcp' if field else 'a2a'}" in await response.text()
    for host, origin, status in ((own, "https", 200), (own, "http", 403), ("other.example", "https", 403)):
        headers = {"host": host, "origin": f"{origin}://{host}"}
        async with running.http.post(
            f"{running.url}/console/sign-in", json={"credential": token}, headers=headers
        ) as response:
            assert response.status == status
            assert status != 200 or "Secure" in response.headers["set-cookie"]
    async with running.http.post(
        f"{running.url}/mcp", json="x" * 5_000_000, headers={"authorization": f"Bearer {token}"}
    ) as response:
        assert response.status == 413


async def test_a_reload_takes_a_renewed_pair_and_refuses_a_broken_one(secure, tmp_path):
    running = await secure()
    cert, key = tmp_path / TLS["cert"], tmp_path / TLS["key"]

    def encrypt():
        locked = serialization.BestAvailableEncryption(b"passphrase")
        private = serialization.load_pem_private_key(key.read_bytes(), None)
        key.write_bytes(private.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, locked))

    old_key = key.read_bytes()
    for spoil, cause in (
        (lambda: key.write_bytes(old_key), "is not the key of the first certificate"),
        (key.unlink, "tls.key .* cannot be read"),
        (lambda: key.write_bytes(cert.read_bytes()), "holds no private key"),
        (lambda: cert.write_bytes(cert.read_bytes()[:200]), "from line 1 that is cut short"),
        (lambda: cert.write_bytes(cert.read_bytes()[:-200]), "cut short"),
        (lambda: cert.write_bytes(cert.read_text().encode("utf-16")), "fullchain.pem. is saved as UTF-16"),
        (lambda: key.write_bytes(key.read_text().encode("utf-16")), "privkey.pem. is saved as UTF-16"),
        (lambda: cert.write_bytes(cert.read_bytes().replace(b"-\n-", b"--")), "two parts on one line"),
        (lambda: key.write_bytes(key.read_bytes().replace(b"\n", b"\n  ")), "privkey.pem. is indented"),
        (lambda: key.write_bytes(key.read_bytes().replace(b"\n", b"\r")), "carriage return alone"),
        (encrypt, "is encrypted"),
        (lambda: issue(tmp_path, not_after=datetime(2020, 1, 1, tzinfo=UTC)), "expired at 2020-01-01"),
    ):
        issue(tmp_path)
        spoil()
        with pytest.raises(AssertionError, match=cause):
            await running.perform("config/reload")
        assert await served(running) == running.first
    for saved in (
        lambda data: data,
        lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n"),
        lambda data: b"# Renewed\n\n" + data.rstrip(),
    ):
        renewed = issue(tmp_path, HOST, "127.0.0.1")
        for file in (cert, key):
            file.write_bytes(saved(file.read_bytes()))
        assert (await running.perform("config/reload"))["settings"] == ["tls"]
        assert await served(running) == renewed
    assert (await running.perform("config/reload"))["settings"] == []


async def test_plain_http_is_told_why_and_a_slow_handshake_is_dropped(secure):
    running = await secure(limits={"keep_alive": "200ms"})
    async with running.http.post(f"http://127.0.0.1:{running.port}/mcp", json={}) as response:
        assert response.status == 400 and "Use https://" in await response.text()
    for begun in (b"", b"\x16\x03\x01"):
        reader, writer = await asyncio.open_connection("127.0.0.1", running.port)
        writer.write(begun)
        assert await asyncio.wait_for(reader.read(), 5) == b""
        writer.close()


async def test_commands_trust_only_the_certificate_in_the_data_folder(secure, tmp_path):
    running, folder = await secure(), tmp_path / ".swarmgate"

    def connect():
        connection = connection_to(running.url, folder)
        connection.connect()
        connection.close()

    await asyncio.to_thread(connect)
    (folder / SERVED).write_text(ssl.DER_cert_to_PEM_cert(issue(tmp_path, HOST, "127.0.0.1")))
    with pytest.raises(ssl.SSLCertVerificationError):
        await asyncio.to_thread(connect)


@pytest.mark.parametrize("pieces", [1, 256])
async def test_a_large_reply_arrives_whole_and_a_client_that_stops_reading_is_dropped(tmp_path, pieces):
    size = 16 * 1024**2

    async def app(scope, receive, send):
        await send({"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"%d" % size)]})
        for left in reversed(range(pieces)):
            await send({"type": "http.response.body", "body": bytes(size // pieces), "more_body": left > 0})

    issue(tmp_path)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(tmp_path / TLS["cert"], tmp_path / TLS["key"])
    server, listener = HttpServer(app, timeout=60), socket.create_server(("127.0.0.1", 0))
    await server.start(listener, lambda: context)
    for reads in (True, False):
        reader, writer = await asyncio.open_connection(*listener.getsockname(), ssl=trusting(), server_hostname=HOST)
        server.timeout = 60 if reads else 0.1
        writer.write(b"GET / HTTP/1.1\r\nconnection: close\r\n\r\n")
        await reader.readuntil(b"\r\n\r\n")
        if reads:
            assert len(await reader.read()) == size
        await eventually(lambda: not server.connections, 3)
        writer.transport.abort()
    await server.stop(0)


async def test_a_reader_that_is_partway_through_one_large_message_shows_its_progress(tmp_path):
    size = 48 * 1024**2

    async def app(scope, receive, send):
        await send({"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"%d" % size)]})
        await send({"type": "http.response.body", "body": bytes(size)})

    issue(tmp_path)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(tmp_path / TLS["cert"], tmp_path / TLS["key"])
    server, listener = HttpServer(app, timeout=60), socket.create_server(("127.0.0.1", 0))
    await server.start(listener, lambda: context)
    reader, writer = await asyncio.open_connection(*listener.getsockname(), ssl=trusting(), server_hostname=HOST)
    writer.write(b"GET / HTTP/1.1\r\n\r\n")
    await reader.readuntil(b"\r\n\r\n")
    (connection,) = server.connections
    before = connection.transport.get_write_buffer_size()
    await reader.readexactly(size // 2)
    assert 0 < connection.transport.get_write_buffer_size() < before
    writer.transport.abort()
    await server.stop(0)
