"""All outbound HTTP.

A *trusted* origin is one that the operator typed. Any other is *guarded*: it needs a *permit* from the rules, and its
connections are *pinned* to the addresses that were checked.
"""

from swarmgate.egress.client import Egress
from swarmgate.egress.errors import EgressDenied, TooLarge, Unanswered, Unsendable
from swarmgate.egress.exchange import HttpResponse, read_capped
from swarmgate.egress.outgoing import origin_of
from swarmgate.egress.redirects import Redirect
from swarmgate.egress.replies import Reply, ReplyStream

__all__ = [
    "Egress",
    "EgressDenied",
    "HttpResponse",
    "Redirect",
    "Reply",
    "ReplyStream",
    "TooLarge",
    "Unanswered",
    "Unsendable",
    "origin_of",
    "read_capped",
]
