"""Refuses a masking marker where a call could store it, or would take it for the value that it hides."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from swarmgate.catalogue.entries import CatalogueEntry
from swarmgate.catalogue.maskers import Maskers
from swarmgate.config.policy import Mask
from swarmgate.masking.archives import MOST_UNPACKED
from swarmgate.masking.encoded import PACKED, UNSEARCHED, find_packed_marker, find_stored_marker
from swarmgate.masking.markers import MARKER, OPENING
from swarmgate.masking.references import Path, marked_strings, may_round_trip
from swarmgate.masking.syntax import dumps
from swarmgate.pipeline.call import TOOL_CALL, Call
from swarmgate.pipeline.guard import MayWait
from swarmgate.protocol.jsonrpc import Json
from swarmgate.protocol.refusal import Code, Refusal

_EXPLAINED = 100  # With more markers than this, a refusal does not look for a way to let them through.


async def refused_marker(entry: CatalogueEntry, outgoing: Any) -> str | None:
    """The first marker in `outgoing` that must not be sent to this tool or prompt."""
    return await _confirmed(_first_look(entry, outgoing), outgoing)


async def stored_marker(outgoing: Any) -> str | None:
    """The first marker in `outgoing` that a tool could store."""
    return await _confirmed(find_stored_marker(outgoing), outgoing)


async def _confirmed(found: str | None, outgoing: Any) -> str | None:
    return await find_packed_marker(outgoing) if found == PACKED else found


def _first_look(entry: CatalogueEntry, outgoing: Any) -> str | None:
    """Do as `refused_marker` does, but return `PACKED` in place of unpacking a file, so that nothing must wait."""
    if entry.rule.markers == "allow":
        return None
    if entry.verb != "query":
        return find_stored_marker(outgoing)
    if OPENING not in dumps(outgoing):
        return None
    return next((text.strip() for _, text in _refused(entry, [outgoing])), None)


def _refused(entry: CatalogueEntry, outgoing: Any) -> Iterator[tuple[Path, str]]:
    """A query stores nothing, so it may quote a marker. It may not have one as a whole value."""
    is_refused = MARKER.fullmatch if entry.verb == "query" else MARKER.search
    return ((path, text) for path, text in marked_strings(outgoing) if is_refused(text.strip()))


def refuse_markers(call: Call, arguments: Json, maskers: Maskers) -> MayWait:
    """Refuse a call that still holds a marker after its references have been restored. Await any result."""
    if found := _first_look(call.tool, outgoing := [arguments, call.params.get("inputResponses")]):
        return _refuse(call, found, outgoing, maskers)
    return None


async def _refuse(call: Call, found: str, outgoing: Any, maskers: Maskers) -> None:
    entry = call.tool
    if not (marker := await _confirmed(found, outgoing)):
        return
    if marker == UNSEARCHED:
        raise Refusal(
            Code.MASKED_VALUE,
            f"The call's compressed files unpack to more than {MOST_UNPACKED >> 20}MB, or hold too many files, so the "
            "gateway cannot check that they hold no masking marker. Nothing was sent.",
            "Send less in each call, or ask a person to set markers: allow on this tool.",
        )
    if entry.verb == "query":
        harm = "It stands as a whole value, where the connector would take the marker itself for the data"
        recovery = "Find what you need by something that you can see, such as an id. Do not guess the hidden value."
    else:
        harm = "This tool can change things, and could store the marker in place of the real value"
        recovery = (
            "Leave the marker out: make a narrower edit that leaves the masked part untouched. "
            "Do not drop or guess the masked text. If that part must be sent or changed, ask a person."
        )
    raise Refusal(
        Code.MASKED_VALUE,
        f"The call holds {marker}, which stands for data that is hidden from you. {harm}, so nothing was sent.",
        recovery + _about_round_trips(call, maskers.rules(entry.connector)),
    )


def _about_round_trips(call: Call, rules: Mask) -> str:
    """Advice for a call in which every refused marker stands where a round trip would restore it."""
    entry, arguments = call.tool, call.arguments
    if call.method != TOOL_CALL or rules.mode != "all":
        return ""
    places = list(islice(_refused(entry, arguments), _EXPLAINED + 1))
    if not 0 < len(places) <= _EXPLAINED or not all(
        MARKER.fullmatch(text) and may_round_trip(text.strip("[]").split(":")[1], entry.input_schema, arguments, path)
        for path, text in places
    ):
        return ""
    if rules.round_trip:
        return (
            f" This argument does accept a marker from a result of the connector {entry.connector}: "
            "read the value there, and pass that marker exactly as it is."
        )
    return (
        f" If the marker came from the connector {entry.connector}, a person can let you pass such values back to it "
        "by setting mask: {round_trip: true} on that connector. Then read the value again, and pass the new marker."
    )
