"""Opening a connection: the name lookup, the socket, a proxy's tunnel and TLS."""

import asyncio
import re
import socket
import ssl
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from ipaddress import ip_network
from os import environ
from pathlib import Path
from typing import Protocol, cast
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]

from aiohappyeyeballs import AddrInfoType, start_connection
from yarl import URL

from swarmgate.clock import Clock
from swarmgate.config.models import is_loopback
from swarmgate.config.pem_files import PemFile
from swarmgate.config.units import show_duration
from swarmgate.egress.addresses import address_of
from swarmgate.egress.connection import ClientConnection
from swarmgate.egress.errors import ConnectFailed, EgressDenied, Unanswered
from swarmgate.egress.guard import refuse_link_local
from swarmgate.egress.outgoing import tunnel_request
from swarmgate.errors import SwarmgateError

SocketFactory = Callable[[AddrInfoType], socket.socket]
Lookup = Callable[[str, int], Awaitable[Sequence[str]]]
Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]

PROXY_VARIABLE = "SWARMGATE_PROXY"  # In a confined connector, this variable holds the URL of the sandbox's proxy.
# When that proxy refuses a request, these headers give the reason and the entry that would permit it.
REFUSAL_HEADER, ENTRY_HEADER = "swarmgate-refusal", "swarmgate-entry"

_STATUS = re.compile(rb"HTTP/1\.[01] ([0-9]{3})")
_CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")
_DNS_LIFETIME = 10.0
_NEXT_ADDRESS_DELAY = 0.25  # RFC 8305 recommends this wait before a host's next address is tried too.


class NameResolver(Protocol):
    async def resolve(self, host: str, port: int) -> list[str]:
        """The addresses of a name. Raises `OSError` if it has none."""


class SystemResolver:
    async def resolve(self, host: str, port: int) -> list[str]:
        loop = asyncio.get_running_loop()
        answers = await loop.getaddrinfo(host, port, type=socket.SOCK_STREAM, flags=socket.AI_ADDRCONFIG)
        return [str(answer[4][0]) for answer in answers]


async def look_up(resolver: NameResolver, host: str, port: int) -> list[str]:
    """The addresses of a name, of which there is at least one. Raises `ConnectFailed`."""
    try:
        if not (addresses := await resolver.resolve(host, port)):
            raise OSError("the name has no address")
    except (OSError, UnicodeError) as error:
        raise ConnectFailed(f"the name {host} was not found", f"cannot be reached at {host}:{port} ({error})") from None
    return addresses


class TrustedNames:
    """Looks up configured hosts, and remembers their addresses briefly. A burst of connections shares one lookup."""

    def __init__(self, resolver: NameResolver, clock: Clock) -> None:
        self._resolver = resolver
        self._clock = clock
        self._lookups: dict[str, tuple[float, asyncio.Task[deque[str]]]] = {}

    async def look_up(self, host: str, port: int) -> list[str]:
        """Each call starts at another of the host's addresses, which spreads connections over them."""
        now = self._clock.monotonic()
        self._lookups = {name: entry for name, entry in self._lookups.items() if entry[0] > now}
        if host not in self._lookups:
            lookup = asyncio.create_task(self._checked(host, port))
            lookup.add_done_callback(lambda done: self._forget_if_failed(host, done))
            self._lookups[host] = now + _DNS_LIFETIME, lookup
        addresses = await asyncio.shield(self._lookups[host][1])
        in_order = list(addresses)
        addresses.rotate(-1)
        return in_order

    async def _checked(self, host: str, port: int) -> deque[str]:
        addresses = await look_up(self._resolver, host, port)
        for address in addresses:
            refuse_link_local(host, address)
        return deque(addresses)

    def _forget_if_failed(self, host: str, lookup: asyncio.Task[deque[str]]) -> None:
        if lookup.cancelled() or lookup.exception():
            self._lookups.pop(host, None)


def proxy_for(url: URL) -> URL | None:
    """The proxy that the environment names for a URL, if any."""
    host, proxies = url.host or "", getproxies_environment()
    if is_loopback(host) or proxy_bypass_environment(f"{host}:{url.port}", proxies):
        return None
    if _is_in_ranges(host, proxies.get("no", "")):
        return None
    if not (named := proxies.get(url.scheme) or proxies.get("all")):
        return None
    proxy = URL(named if "://" in named else f"http://{named}")
    if proxy.scheme not in ("http", "https"):
        raise EgressDenied(f"the proxy variables name no HTTP proxy; name one, or add {host} to NO_PROXY")
    return proxy


def _is_in_ranges(host: str, no_proxy: str) -> bool:
    """Whether a host is an address in one of NO_PROXY's CIDR ranges. As in curl and Go, a name is not looked up."""
    if (address := address_of(host)) is None:
        return False
    for entry in no_proxy.replace(",", " ").split():
        with suppress(ValueError):  # The entry is a name.
            if address in ip_network(entry.replace("[", "").replace("]", ""), strict=False):
                return True
    return False


class Dialer:
    """Opens connections. It dials only an address that the URL spells out, or one that `lookup` returns."""

    def __init__(self, timeout: float, socket_factory: SocketFactory | None, sandbox_proxy: URL | None = None) -> None:
        self._sandbox_proxy = sandbox_proxy
        self._timeout = timeout
        self._socket_factory = socket_factory
        self._tls: ssl.SSLContext | None = None

    def tls_context(self) -> ssl.SSLContext:
        """A context that trusts the system's authorities, and any that other tools here were told to trust."""
        if self._tls is None:
            tls = ssl.create_default_context()
            # OpenSSL reads SSL_CERT_FILE and SSL_CERT_DIR in place of the system's own file and folder.
            system = ssl.get_default_verify_paths()
            if system.openssl_cafile_env in environ and Path(system.openssl_cafile).is_file():
                tls.load_verify_locations(system.openssl_cafile)
            if system.openssl_capath_env in environ and Path(system.openssl_capath).is_dir():
                tls.load_verify_locations(capath=system.openssl_capath)
            for name in _CA_VARIABLES:
                if path := environ.get(name):
                    try:
                        PemFile(Path(path), f"the file that {name} names").add_authorities_to(tls)
                    except SwarmgateError as error:
                        raise ConnectFailed(str(error), f"cannot be reached, as {error}") from None
            self._tls = tls
        return self._tls

    async def connect(self, origin: URL, lookup: Lookup, proxy: URL | None = None) -> ClientConnection:
        """A connection on which requests for `origin` can be sent. Raises `ConnectFailed` or `EgressDenied`."""
        async with self._connecting(origin, proxy or origin):
            connection = await self._open(proxy or origin, lookup, origin.raw_host or "")
            if proxy and (origin.scheme == "https" or proxy == self._sandbox_proxy):
                await self._tunnel(connection, origin, proxy)
            if connection.transport.is_closing():
                raise ConnectionError("the server closed the connection")
            connection.is_opening = False
            return connection

    async def open_stream(self, origin: URL, addresses: Sequence[str]) -> Streams:
        """A TCP connection to the origin's port at one of these addresses. Raises `ConnectFailed`."""
        async with self._connecting(origin, origin):
            return await asyncio.open_connection(sock=await self._dial(addresses, origin.port or 0))

    async def open_proxy_stream(self, proxy: URL, lookup: Lookup, tunnel_to: URL | None) -> Streams:
        """A connection to a proxy, or a tunnel through it. Raises `ConnectFailed` or `EgressDenied`."""
        async with self._connecting(proxy, proxy):
            tls = self.tls_context() if proxy.scheme == "https" else None
            reader, writer = await asyncio.open_connection(
                sock=await self._dial_host(proxy, lookup), ssl=tls, server_hostname=_tls_name(proxy) if tls else None
            )
            if tunnel_to is None:
                return reader, writer
            try:
                writer.write(tunnel_request(tunnel_to, proxy))
                head = b""
                with suppress(asyncio.IncompleteReadError, asyncio.LimitOverrunError):
                    head = await reader.readuntil(b"\r\n\r\n")
                if not (status := _STATUS.match(head)):
                    raise ConnectionError("the proxy did not send a valid HTTP reply")
                if not status[1].startswith(b"2"):
                    detail = f"answered HTTP {status[1].decode()}"
                    raise ConnectFailed(f"the proxy {proxy.host} {detail}", detail)
            except BaseException:
                writer.transport.abort()
                raise
            return reader, writer

    @asynccontextmanager
    async def _connecting(self, origin: URL, peer: URL) -> AsyncIterator[None]:
        """Limit the time that connecting takes, and turn its failures into `ConnectFailed`."""
        host = origin.raw_host or ""
        try:
            async with asyncio.timeout(self._timeout):
                yield
                return
        except TimeoutError:
            reason = f"{host} accepted no connection in time (limits.connect_timeout)"
            detail = f"accepted no connection within {show_duration(self._timeout)} (limits.connect_timeout)"
        except ssl.SSLCertVerificationError as error:
            reason = f"{host} has a certificate that is not trusted for it (see SSL_CERT_FILE)"
            detail = f"has a certificate that is not trusted ({error}); set SSL_CERT_FILE"
        except OSError as error:
            problem = "did not complete a TLS handshake" if isinstance(error, ssl.SSLError) else "cannot be reached"
            reason = f"{host} {problem} on port {origin.port}"
            detail = f"cannot be reached at {peer.host}:{peer.port} ({error})"
        raise ConnectFailed(reason, detail)

    async def _dial_host(self, peer: URL, lookup: Lookup) -> socket.socket:
        host, port = peer.raw_host or "", peer.port or 0
        literal = address_of(host)
        return await self._dial([str(literal)] if literal else await lookup(host, port), port)

    async def _dial(self, addresses: Sequence[str], port: int) -> socket.socket:
        return await start_connection(
            [_address_info(address, port) for address in addresses],
            happy_eyeballs_delay=_NEXT_ADDRESS_DELAY,
            socket_factory=self._socket_factory,
        )

    async def _open(self, peer: URL, lookup: Lookup, origin_host: str) -> ClientConnection:
        tls = self.tls_context() if peer.scheme == "https" else None
        sock = await self._dial_host(peer, lookup)
        _, connection = await asyncio.get_running_loop().create_connection(
            lambda: ClientConnection(origin_host), sock=sock, ssl=tls, server_hostname=_tls_name(peer) if tls else None
        )
        return connection

    async def _tunnel(self, connection: ClientConnection, origin: URL, proxy: URL) -> None:
        """Ask the proxy for a tunnel, and start TLS inside it with an origin that uses TLS."""
        try:
            try:
                response = await connection.send(tunnel_request(origin, proxy), bodiless=True)
            except Unanswered:
                raise ConnectionError("the proxy did not send a valid HTTP reply") from None
            if proxy == self._sandbox_proxy and (reason := response.header(REFUSAL_HEADER)):
                entry = response.header(ENTRY_HEADER) or ""
                raise EgressDenied(reason, "sandbox.network" if entry else "", entry)
            if response.status >= 300:
                detail = f"cannot be reached, as the proxy answered HTTP {response.status}"
                raise ConnectFailed(f"{origin.raw_host} {detail}", detail)
            if connection.transport.is_closing():
                raise ConnectionError("the proxy closed the tunnel")
            if origin.scheme != "https":
                return
            secured = await connection.loop.start_tls(
                connection.transport, connection, self.tls_context(), server_hostname=_tls_name(origin)
            )
            connection.transport = cast(asyncio.Transport, secured)
        except BaseException:
            connection.close()
            raise


def _address_info(address: str, port: int) -> AddrInfoType:
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    return family, socket.SOCK_STREAM, socket.IPPROTO_TCP, "", (address, port)


def _tls_name(url: URL) -> str:
    return (url.raw_host or "").rstrip(".")
