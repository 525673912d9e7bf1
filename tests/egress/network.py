"""A network that is not there: names come from a table, and the dialer opens only listeners that the test started."""

import asyncio
import os
import socket
import ssl
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from http import HTTPStatus

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.ports import free_port

PUBLIC, PUBLIC_6 = "8.0.0.1", "2600::1"  # only ever recorded


class Network:
    def __init__(self, names=None):
        self.names = dict(names or {})
        self.ports = set()  # of the test's own listeners
        self.looked_up, self.dialled = [], []

    async def resolve(self, host, port):
        self.looked_up.append(host)
        if host not in self.names:
            raise OSError("no such name")
        return list(self.names[host])

    def dial(self, target):
        address, port = target[4][:2]
        self.dialled.append((address, port))
        if address != "127.0.0.1" or port not in self.ports:
            raise OSError("the test dials only its own listeners")
        return socket.socket(*target[:3])


def reply(body=b"", status=200, **headers):
    lines = [f"HTTP/1.1 {status} {HTTPStatus(status).phrase}", f"content-length: {len(body)}"]
    lines += [f"{name.replace('_', '-')}: {value}" for name, value in headers.items()]
    return "\r\n".join([*lines, "\r\n"]).encode("latin-1") + body


@dataclass
class Heard:
    method: str
    target: str
    headers: dict
    body: bytes
    writer: asyncio.StreamWriter


class Site:
    """Shows requests as they were on the wire. `pages` maps a target to bytes, or to a function of the request."""

    def __init__(self):
        self.pages, self.heard, self.open = {}, [], set()

    async def serve(self, reader, writer):
        self.open.add(writer)
        with suppress(ConnectionError, asyncio.IncompleteReadError):
            while True:
                first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").split("\r\n")[:-2]
                headers = dict(line.split(": ", 1) for line in lines)
                assert len(headers) == len(lines), "a header came twice"
                body = await reader.readexactly(int(headers.get("content-length", 0)))
                self.heard.append(heard := Heard(*first.split(" ")[:2], headers, body, writer))
                page = self.pages.get(heard.target, reply(b"ok"))
                writer.write(page(heard) if callable(page) else page)
        self.open.discard(writer)
        writer.close()


@asynccontextmanager
async def listening(network, name, tls=None):
    site = Site()
    server = await asyncio.start_server(site.serve, "127.0.0.1", free_port(), ssl=tls)
    site.port = server.sockets[0].getsockname()[1]
    site.entry = f"{name}:{site.port}"
    site.url = f"{'https' if tls else 'http'}://{site.entry}"
    network.names[name] = ["127.0.0.1"]
    network.ports.add(site.port)
    try:
        yield site
    finally:
        network.ports.discard(site.port)
        server.close()
        for writer in list(site.open):
            writer.transport.abort()
        await asyncio.sleep(0)


def private_tls(folder, host):
    """A server's context. Its authority's certificate is in ca.pem."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, host)])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName(host)]), False)
    pem = serialization.Encoding.PEM
    (folder / "ca.pem").write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(pem))
    (folder / "key.pem").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "ca.pem", folder / "key.pem")
    return context


def clear_network_variables(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith(("_proxy", "_ca_bundle", "_ca_certs", "_cert_file")):
            monkeypatch.delenv(name)
