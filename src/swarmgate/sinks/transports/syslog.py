"""Sends RFC 5424 messages, each prefixed by its length (RFC 6587 section 3.4.1 on TCP, RFC 5425 section 4.3 on TLS).

Syslog has no acknowledgement. So each batch has its own connection, and counts as delivered once the server has read to
the end and closed its side too. A server that dies with bytes unread resets the connection instead.
"""

import json
import os
import re
import socket
import ssl
from contextlib import suppress
from datetime import UTC, datetime
from urllib.parse import urlsplit

from swarmgate.config.pem_files import PemFile, load_pair
from swarmgate.config.sinks import SYSLOG_PORTS, SyslogSink
from swarmgate.egress import EgressDenied, Unanswered
from swarmgate.errors import SwarmgateError
from swarmgate.sinks.batch import SinkBatch
from swarmgate.sinks.transports.base import SinkTransport
from swarmgate.telemetry.posting import Undelivered

_PRIORITY = 13 * 8 + 6  # The facility is "log audit", and the severity is "informational".
_LONGEST_REPLY = 65536  # A server sends only what TLS needs.
_NOT_ASCII = re.compile(r"[^\x00-\x7f]+")


def frames(batch: SinkBatch) -> bytes:
    host, framed = re.sub(r"[^!-~]", "", socket.gethostname())[:255] or "-", []
    for line in batch.readable():
        time = datetime.fromtimestamp(line.time, UTC).isoformat(timespec="microseconds")
        # The text is escaped to ASCII, since UTF-8 would need a byte-order mark, which many JSON readers refuse.
        text = _NOT_ASCII.sub(lambda match: json.dumps(match[0])[1:-1], line.text.decode())
        message = f"<{_PRIORITY}>1 {time} {host} swarmgate {os.getpid()} {line.type} - {text}"
        framed.append(f"{len(message)} {message}")
    return "".join(framed).encode()


class SyslogTransport(SinkTransport[SyslogSink]):
    async def send(self, batch: SinkBatch) -> None:
        url = urlsplit(self.sink.syslog)
        host, port = url.hostname or "", url.port or SYSLOG_PORTS[url.scheme]
        try:
            addresses = await self.poster.egress.addresses(host, port)
            tls = await self.run_in_thread(self._tls) if url.scheme == "tls" else None
            await self.run_in_thread(lambda: self._write(self._dial(addresses, port), host, tls, frames(batch)))
        except (EgressDenied, Unanswered) as error:
            raise Undelivered(str(error)) from None
        except ssl.SSLCertVerificationError:
            raise Undelivered(f"{host} has a certificate that is not trusted for it (see ca)") from None
        except ssl.SSLError as error:
            raise Undelivered(f"TLS with {host} failed: {error.reason or 'no reason was given'}") from None
        except OSError as error:
            raise Undelivered(f"{host} did not take a batch on port {port}: {error.strerror or error}") from None

    def _tls(self) -> ssl.SSLContext:
        """Build the TLS context. This is done for each batch, so that a renewed certificate is picked up."""
        sink, path = self.sink, self.config.path
        if not sink.ca and not sink.certificate:
            return self.poster.egress.trust()
        try:
            if sink.ca:
                PemFile(path(sink.ca), "its ca").read("certificate")
            tls = ssl.create_default_context(cafile=path(sink.ca) if sink.ca else None)
            if sink.certificate:
                own = PemFile(path(sink.certificate), "its certificate file")
                load_pair(tls, own, own, self.poster.fill(sink.password or ""))
        except SwarmgateError as error:
            raise Undelivered(str(error)) from None
        except OSError as error:
            raise Undelivered(f"its ca has a damaged certificate: {error.strerror}") from None
        return tls

    def _dial(self, addresses: list[str], port: int) -> socket.socket:
        timeout = self.config.limits.connect_timeout
        for address in addresses[:-1]:
            with suppress(OSError):
                return socket.create_connection((address, port), timeout)
        return socket.create_connection((addresses[-1], port), timeout)

    def _write(self, connection: socket.socket, host: str, tls: ssl.SSLContext | None, data: bytes) -> None:
        with connection:
            connection.settimeout(self.config.limits.export_timeout)
            session = _TlsSession(connection, host, tls) if tls else None
            connection.sendall(session.encrypt(data) if session else data)
            connection.shutdown(socket.SHUT_WR)
            with connection.makefile("rb") as stream:
                reply = stream.read(_LONGEST_REPLY)
            if len(reply) == _LONGEST_REPLY or (session.decrypt(reply) if session else reply):
                raise Undelivered(f"{host} answered, which a syslog server does not; check the scheme and the port")
            if code := connection.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
                raise OSError(code, os.strerror(code))


class _TlsSession:
    """A TLS session over memory buffers.

    A socket's own `unwrap` mistakes a fatal alert for a clean close. In TLS 1.3 that alert is the only sign that the
    server refused the gateway's certificate, and with it the batch.
    """

    def __init__(self, connection: socket.socket, host: str, tls: ssl.SSLContext) -> None:
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = tls.wrap_bio(self._incoming, self._outgoing, server_hostname=host)
        while True:
            with suppress(ssl.SSLWantReadError):
                self._tls.do_handshake()
                return
            connection.sendall(self._outgoing.read())
            if not self._incoming.write(connection.recv(_LONGEST_REPLY)):
                self._incoming.write_eof()

    def encrypt(self, data: bytes) -> bytes:
        """Return the encrypted data, followed by close_notify (RFC 5425 section 4.4)."""
        self._tls.write(data)
        with suppress(ssl.SSLWantReadError):
            self._tls.unwrap()
        return self._outgoing.read()

    def decrypt(self, reply: bytes) -> bytes:
        """Return the decrypted reply, or raise on an alert. Some servers close without a close_notify of their own."""
        self._incoming.write(reply)
        with suppress(ssl.SSLWantReadError, ssl.SSLZeroReturnError):
            return self._tls.read()
        return b""
