"""A fetch from its first request to its last, with each hop judged anew."""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, contextmanager
from typing import Literal

from yarl import URL

from swarmgate.config.egress import EgressRules
from swarmgate.egress.errors import EgressDenied, Unanswered
from swarmgate.egress.exchange import HttpResponse
from swarmgate.egress.failures import explained
from swarmgate.egress.guard import Permit, permit_for
from swarmgate.egress.outgoing import Outgoing, origin_of
from swarmgate.egress.replies import ReplyStream

_REDIRECTS = (301, 302, 303, 307, 308)
_MOST_REDIRECTS = 20  # as in the Fetch standard

Redirect = Literal["follow", "manual", "error"]
Send = Callable[[Outgoing, Permit | None], AbstractAsyncContextManager[HttpResponse]]  # no permit: a configured origin


@contextmanager
def _after_redirect(redirected: bool) -> Iterator[None]:
    try:
        yield
    except EgressDenied as denied:
        if redirected:
            raise EgressDenied(f"it was redirected, and {denied}", denied.setting, denied.entry, sent=True) from None
        raise


def _location(response: HttpResponse, url: URL, redirect: Redirect) -> str | None:
    """Where to go next, or None if this reply is the last."""
    if not 200 <= response.status <= 599:
        raise Unanswered(f"{url.raw_host} answered with {response.status}, which is no HTTP status")
    if response.status not in _REDIRECTS or redirect == "manual":
        return None
    if redirect != "follow":
        raise Unanswered(f"{url.raw_host} redirects, and the request's redirect mode is error")
    return response.headers.get("location")


@asynccontextmanager
async def follow(
    send: Send, request: Outgoing, rules: EgressRules, trusted: URL | None, redirect: Redirect, max_size: float
) -> AsyncIterator[ReplyStream]:
    for hop in range(_MOST_REDIRECTS + 1):
        url, redirected = request.url, hop > 0
        if trusted and origin_of(url) != origin_of(trusted):
            trusted = None  # for good, or a stranger could redirect to any path of the configured origin
        async with AsyncExitStack() as stack:
            with _after_redirect(redirected), explained(url, sent=redirected):
                response = await stack.enter_async_context(send(request, None if trusted else permit_for(url, rules)))
            if (location := _location(response, url, redirect)) is None:
                yield ReplyStream.of(response, url, redirected, max_size)
                return
        with _after_redirect(True):
            request = request.redirected(response.status, location)
    raise Unanswered(f"it was redirected more than {_MOST_REDIRECTS} times")
