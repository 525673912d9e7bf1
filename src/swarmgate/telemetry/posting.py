"""Posting a batch to an address that the operator typed, through the egress guard's client."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from yarl import URL

from swarmgate.config.egress import EgressRules
from swarmgate.egress import Egress, EgressDenied, TooLarge, Unanswered, Unsendable
from swarmgate.errors import SwarmgateError

_LARGEST_REPLY = 2**20
_RETRYABLE = (429, 502, 503, 504)  # as OTLP/HTTP lists them


class Undelivered(SwarmgateError):
    """Its message quotes neither a path, a header nor a reply, as any may hold a credential."""

    def __init__(self, reason: str, passing: bool = False, retry_after: float = 0.0, reply: bytes = b"") -> None:
        super().__init__(reason)
        self.passing = passing  # whether the same request may succeed later
        self.retry_after = retry_after
        self.reply = reply  # of an HTTP error


@dataclass(frozen=True)
class Poster:
    egress: Egress
    fill: Callable[[str], str]  # on each request, so that a secret can be replaced while the gateway runs

    def url(self, template: str) -> URL:
        try:
            return URL(self.fill(template))
        except ValueError:
            raise Undelivered("its address is not a URL") from None

    def endpoint(self, template: str, path: str) -> URL:
        url = self.url(template)
        return url.with_path(url.path.rstrip("/").removesuffix(path) + path, keep_query=True)

    async def post(self, url: URL, templates: Mapping[str, str], own: Mapping[str, str], body: bytes) -> bytes:
        """The reply to a success. No redirect is followed: one to a sign-in page would pass for a delivery."""
        headers = {name.lower(): self.fill(value) for name, value in templates.items()} | dict(own)
        try:
            reply = await self.egress.fetch(
                "POST", url, headers, body, rules=EgressRules(), trusted=url, redirect="manual", max_size=_LARGEST_REPLY
            )
        except (EgressDenied, Unsendable, Unanswered) as error:
            raise Undelivered(str(error), isinstance(error, Unanswered)) from None
        except TooLarge:
            raise Undelivered(f"{url.raw_host} answered with more than a receipt; check the address") from None
        if not 200 <= reply.status < 300:
            wait = reply.header("retry-after") or ""
            seconds = float(wait) if wait.isdecimal() else 0.0
            answered = f"{url.raw_host} answered HTTP {reply.status}"
            raise Undelivered(answered, reply.status in _RETRYABLE, seconds, reply.body)
        return reply.body
