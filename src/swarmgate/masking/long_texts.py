"""Keeps the masking of long texts off the event loop, where it would hold up every other call."""

from collections.abc import Callable
from typing import Any, TypeVar

from swarmgate.masking.markers import Budgeted, OverBudget, Tally
from swarmgate.masking.masker import Masker
from swarmgate.protocol.jsonrpc import Json
from swarmgate.threads import is_large, run_in_thread

T = TypeVar("T")

READ_ON_THE_LOOP = 8192  # The readers take up to about ten milliseconds for this many characters.
_READ_IN_A_NOTIFICATION = 8 * READ_ON_THE_LOOP
_LEFT_OUT = "[The gateway left this out, because it is too long for a notification.]"
_KEPT = ("level", "progress", "total")


def _within(characters: int, mask: Callable[[Tally], T], value: Any, tally: Tally) -> T:
    """Run `mask`, or raise `OverBudget` and count nothing."""
    if is_large(value):
        raise OverBudget
    trial = Budgeted(tally)
    trial.characters_left = characters
    masked = mask(trial)
    tally.update(trial)
    return masked


async def mask_without_blocking(mask: Callable[[Tally], T], value: Any, tally: Tally) -> T:
    """Run `mask`, which masks `value` and counts in the tally that it is given, in a thread unless it is quick."""
    try:
        return _within(READ_ON_THE_LOOP, mask, value, tally)
    except OverBudget:
        own: Tally = {}
    masked = await run_in_thread(mask, own)
    for kind, count in own.items():
        tally[kind] = tally.get(kind, 0) + count
    return masked


def masked_notification(masker: Masker, method: str, params: Json, tally: Tally) -> Json:
    """Notifications must keep their order, so none can wait for a thread. One that would take long loses its text."""
    try:
        return _within(_READ_IN_A_NOTIFICATION, lambda trial: masker.message(method, params, trial), params, tally)
    except OverBudget:
        kept = {name: params[name] for name in _KEPT if name in params and len(str(params[name])) < 32}
        return masker.message(method, kept, tally) | {"data" if "level" in kept else "message": _LEFT_OUT}
