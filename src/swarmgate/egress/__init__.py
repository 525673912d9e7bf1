"""All outbound HTTP, and the guard that decides where it may go.

A *trusted* origin is one that the operator typed into the configuration. It may resolve to any address that is not
link-local, and it is reached through the proxy that the environment names. Any other origin is *guarded*. It needs a
`Permit` from the connector's rules, it is never reached through a proxy, and its connections are *pinned*: they go
only to the addresses that were checked.

A request passes through these modules in order:

- `client` holds `Egress`, which callers use. It follows redirects, and has each one judged as a new request.
- `outgoing` checks the URL and the headers, and writes the request as bytes.
- `guard` and `addresses` decide whether a host and its addresses may be called.
- `cookies` adds the cookies that the origin has set for this caller, if the caller keeps any.
- `pools` keeps each origin's connections, and `dialing` opens new ones.
- `connection` sends the request and parses the response, which `replies` presents to the caller.

`relays` opens guarded connections that carry another program's bytes. Only those may use the environment's proxy.

The client is built on asyncio and httptools, because the guard must choose every address that is dialled and must know
whether a failed request was sent. General HTTP clients either hide those or cost several times the CPU.
"""

from swarmgate.egress.client import Egress, Redirect
from swarmgate.egress.connection import HttpResponse, MakeRoom
from swarmgate.egress.cookies import CookieStore
from swarmgate.egress.errors import ConnectFailed, EgressDenied, TooLarge, Unanswered, Unsendable
from swarmgate.egress.outgoing import origin_of
from swarmgate.egress.replies import Reply, ReplyStream, as_utf8, codec_of

__all__ = [
    "ConnectFailed",
    "CookieStore",
    "Egress",
    "EgressDenied",
    "HttpResponse",
    "MakeRoom",
    "Redirect",
    "Reply",
    "ReplyStream",
    "TooLarge",
    "Unanswered",
    "Unsendable",
    "as_utf8",
    "codec_of",
    "origin_of",
]
