"""Performs a bundle's `fetch` requests through the egress guard."""

from typing import cast

from swarmgate.config.connectors import BundleConfig
from swarmgate.config.units import show_size
from swarmgate.connectors.base import ConnectorContext
from swarmgate.egress import EgressDenied, Redirect, TooLarge, Unanswered, Unsendable
from swarmgate.protocol.refusal import Code
from swarmgate.sandbox.effects import Fetch, Fetched, FetchFailed

FETCH_FAILED = "FETCH_FAILED"

# A server expects these headers to come from the gateway, so a bundle cannot set them.
_RESERVED_HEADERS = ("swarmgate-", "traceparent", "tracestate")


def _headers(request: Fetch) -> list[tuple[str, str]]:
    """Return the headers to send. In JavaScript, each character of a header stands for one byte."""
    try:
        headers = [
            (name, value.encode("latin-1").decode(errors="surrogateescape"))
            for name, value in request.headers
            if not name.lower().startswith(_RESERVED_HEADERS)
        ]
    except UnicodeEncodeError:
        raise Unsendable("a header holds a character that is not a byte") from None
    return [*headers, *(request.trace.fields().items() if request.trace else ())]


def _denial_message(name: str, config: BundleConfig, denied: EgressDenied) -> str:
    text = f"The gateway refused a request by {name}: {denied}."
    if denied.setting == "egress.allow" and config.egress.allow is None:
        text += " A bundle that is given secrets reaches only listed hosts."
    return text + denied.advice(name)


async def guarded_fetch(name: str, config: BundleConfig, context: ConnectorContext, request: Fetch) -> Fetched:
    rules = config.egress.only_listed() if config.secrets else config.egress
    redirect = cast(Redirect, request.redirect)
    try:
        # This timeout ends a request that outlives its call.
        async with context.clock.timeout(context.config.limits.call_ceiling):
            reply = await context.egress.fetch(
                request.method, request.url, _headers(request), request.body, rules=rules, redirect=redirect
            )
    except TimeoutError:
        raise FetchFailed(FETCH_FAILED, "fetch failed: the reply took too long (limits.call_ceiling)") from None
    except EgressDenied as denied:
        may_have_written = denied.sent and request.method.upper() not in ("GET", "HEAD")
        code = Code.OUTCOME_UNKNOWN if may_have_written else Code.EGRESS_DENIED
        raise FetchFailed(code, _denial_message(name, config, denied)) from None
    except TooLarge:
        limit = show_size(context.config.limits.response_size)
        raise FetchFailed(FETCH_FAILED, f"fetch failed: the reply is over {limit} (limits.response_size)") from None
    except (Unanswered, Unsendable) as error:
        raise FetchFailed(FETCH_FAILED, f"fetch failed: {error}") from None
    headers = [(key, value.encode(errors="surrogateescape").decode("latin-1")) for key, value in reply.headers]
    return Fetched(reply.status, str(reply.url) if reply.redirected else request.url, headers, reply.body)
