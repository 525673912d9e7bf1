"""The refusals of a handoff, worded for a model."""

from collections.abc import Sequence

from swarmgate.catalogue.entries import CatalogueEntry
from swarmgate.config.limits import Limits
from swarmgate.config.units import show_duration, show_size
from swarmgate.guards.handoff.store import Full, OpenHandoff
from swarmgate.pipeline.refusals import shown_name
from swarmgate.protocol.refusal import Code, Refusal

OPEN, CALL, RETURN, SEARCH = "gateway__handoff", "gateway__call", "gateway__return", "gateway__search"
DIRECTLY = "Call it directly."


def no_such_specialist(name: str, permitted: Sequence[str]) -> Refusal:
    choice = f"Choose one of: {', '.join(permitted)}." if permitted else "Do not retry. Ask a person for wider access."
    return Refusal(Code.FORBIDDEN, f"{shown_name(name)} is not a specialist that your token may use.", choice)


def too_large(limits: Limits) -> Refusal:
    return Refusal(
        Code.VALIDATION_ERROR,
        f"The intent and state are larger than {show_size(limits.handoff_state)} (limits.handoff_state).",
        "Nothing was changed. Carry ids, and not the data that they stand for.",
    )


def marker_carried(marker: str) -> Refusal:
    return Refusal(
        Code.MASKED_VALUE,
        f"The handoff would carry {marker}, which stands for data that is hidden from you. "
        "The specialist could take the marker for the real value and store it, so no handoff was opened.",
        "Carry an id by which the specialist can look the value up. The intent may quote a marker in a sentence.",
        actions=[OPEN],
    )


def full(limit: Full, limits: Limits, own: Sequence[OpenHandoff]) -> Refusal:
    whose = "The gateway" if limit == "handoffs" else "Your token"
    wait = f"try again shortly: an unused handoff ends after {show_duration(limits.handoff_idle)}."
    return Refusal(
        Code.HANDOFF_LIMIT,
        f"{whose} has {getattr(limits, limit)} handoffs open (limits.{limit}).",
        f"Use one of yours, end one with {RETURN}, or {wait}" if own else f"You hold none of them, so {wait}",
        actions=[CALL, RETURN] if own else [OPEN],
        details={each.handle: each.specialist for each in own[:10]},
        retry_after=10,
    )


def expired(limits: Limits) -> Refusal:
    return Refusal(
        Code.HANDOFF_EXPIRED,
        "That is not one of your open handoffs. A handoff ends when it is returned from, "
        f"or after {show_duration(limits.handoff_idle)} unused.",
        f"Nothing was sent. If you still need the specialist, call {OPEN} again and use the new handle.",
        actions=[OPEN],
    )


def required(entry: CatalogueEntry, held: Sequence[OpenHandoff]) -> Refusal:
    first = f"Call {OPEN} with specialist {entry.connector}, then call" if not held else "Call"
    handle = f"handle {held[-1].handle}" if held else "the handle that it gives"
    return Refusal(
        Code.HANDOFF_REQUIRED,
        f"{entry.name} belongs to the specialist {entry.connector}, and is reached through a handoff.",
        f"{first} {CALL} with {handle} and tool {entry.name}.",
        actions=[CALL] if held else [OPEN, CALL],
    )


def other_specialist(entry: CatalogueEntry, handoff: OpenHandoff) -> Refusal:
    if entry.by_handoff:
        recovery = f"Call {OPEN} with specialist {entry.connector}, and use that handle."
    elif entry.by_search:
        recovery = f"Call {CALL} without a handle."
    else:
        recovery = f"Call {entry.name} directly."
    message = f"This handle opens {handoff.specialist} only, and {entry.name} is not one of its tools."
    action = OPEN if entry.by_handoff else CALL if entry.by_search else entry.name
    return Refusal(Code.FORBIDDEN, message, recovery, actions=[action])


def asked_by_name(entry: CatalogueEntry) -> Refusal:
    message = f"Your client asks a person before it calls {entry.name}, so {CALL} does not reach it."
    return Refusal(Code.FORBIDDEN, message, f"Nothing was sent. Call {entry.name} directly.", actions=[entry.name])


def no_such_tool(name: str, handoff: OpenHandoff) -> Refusal:
    return Refusal(
        Code.VALIDATION_ERROR,
        f"The specialist {handoff.specialist} has no tool named {shown_name(name)}.",
        f"Nothing was sent, and the handle still works. Use a name that the handoff listed, or find one with {SEARCH}.",
        actions=[SEARCH, CALL],
    )


def which_one(held: Sequence[OpenHandoff]) -> Refusal:
    return Refusal(
        Code.VALIDATION_ERROR,
        f"You hold {len(held)} handoffs, so this name cannot tell which to end.",
        f"Call {RETURN} with the handle.",
        actions=[RETURN],
        details={each.handle: each.specialist for each in held[:10]},
    )


def unrecorded() -> Refusal:
    message = "The gateway cannot write its audit record, so no handoff was opened."
    return Refusal(Code.AUDIT_UNAVAILABLE, message, "Try again later, and tell a person if it keeps failing.")
