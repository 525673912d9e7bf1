"""The refusals that several parts give, worded for a model."""

from swarmgate.protocol.refusal import Code, Refusal


def token_ended(reason: str) -> Refusal:
    return Refusal(Code.FORBIDDEN, f"Your token is {reason}.", "Do not retry. Ask a person for a new token.")


def unavailable(connector: str, reason: str, retry_after: float | None = None) -> Refusal:
    return Refusal(
        Code.UPSTREAM_UNAVAILABLE,
        f"The connector {connector} is unavailable: it {reason}.",
        "Nothing was changed. Try again later, and tell a person if it keeps failing. Other connectors still work.",
        retry_after=retry_after,
    )


def outcome_unknown(what_happened: str) -> Refusal:
    return Refusal(
        Code.OUTCOME_UNKNOWN,
        f"{what_happened} The call had been sent, so it may or may not have taken effect.",
        "Do not repeat it blindly. Read the current state first, and repeat it only if it did not take effect.",
    )


def store_unavailable() -> Refusal:
    return Refusal(
        Code.SERVER_BUSY,
        "The gateway cannot reach its shared store (Redis), which this call needs. Nothing was sent.",
        "Try again in a few seconds, and tell a person if it keeps failing. Plain queries still work.",
        retry_after=2,
    )


def guard_failed() -> Refusal:
    return Refusal(
        Code.INTERNAL_ERROR,
        "One of the gateway's protections has failed, so it refuses what it cannot check.",
        "Tell a person. The gateway's log names the cause.",
    )


def shown_name(name: str) -> str:
    """A name that a caller gave. A long one is left out, since half of a private value would escape masking."""
    return name if len(name) <= 200 else f"a name of {len(name):,} characters"
