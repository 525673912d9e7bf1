"""The HTTP library's errors in our own words, as its messages name the addresses that were dialled."""

from collections.abc import Iterator
from contextlib import contextmanager

import aiohttp
from aiohttp.http import HttpProcessingError
from yarl import URL

from swarmgate.egress.errors import Unanswered


@contextmanager
def explained(url: URL, sent: bool) -> Iterator[None]:
    """`sent` says whether an earlier hop reached a server."""
    host = url.raw_host
    try:
        yield
    except aiohttp.ConnectionTimeoutError:
        raise Unanswered(f"{host} accepted no connection in time (limits.connect_timeout)", sent) from None
    except aiohttp.ClientConnectorDNSError:
        raise Unanswered(f"the name {host} was not found", sent) from None
    except aiohttp.ClientConnectorCertificateError:
        raise Unanswered(f"{host} has a certificate that is not trusted for it (see SSL_CERT_FILE)", sent) from None
    except aiohttp.ClientSSLError:
        raise Unanswered(f"{host} did not complete a TLS handshake on port {url.port}", sent) from None
    except aiohttp.ClientConnectorError:
        raise Unanswered(f"{host} cannot be reached on port {url.port}", sent) from None
    except aiohttp.ClientHttpProxyError as error:
        raise Unanswered(f"{host} cannot be reached, as the proxy answered HTTP {error.status}", sent) from None
    except (aiohttp.ClientError, HttpProcessingError, OSError):
        raise Unanswered(f"{host} did not send a whole, valid HTTP reply") from None
