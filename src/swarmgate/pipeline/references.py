"""Masks a result, and lets an agent use a value that it may not see.

A marker in a result carries a reference. When a later call holds that marker where a rule allows it, the value is put
back. Meanwhile the value is stored encrypted.
"""

import re
from base64 import b32encode
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from functools import partial
from itertools import groupby, islice
from typing import Any, NamedTuple

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV

from swarmgate.auth.master_key import MasterKey
from swarmgate.catalogue.maskers import Maskers
from swarmgate.catalogue.private_uris import with_private_links
from swarmgate.config.limits import Limits
from swarmgate.config.models import Config
from swarmgate.masking.echoes import Concealing
from swarmgate.masking.long_texts import READ_ON_THE_LOOP
from swarmgate.masking.markers import MARKER, Budgeted, OverBudget, Referring, edited
from swarmgate.masking.references import (
    REFERENCE,
    ROUND_TRIP_KINDS,
    Path,
    as_declared,
    keys_of,
    marked_strings,
    may_round_trip,
    steps_of,
    with_values,
)
from swarmgate.masking.syntax import dumps
from swarmgate.pipeline.call import TOOL_CALL, Call, Restored
from swarmgate.protocol.jsonrpc import Json
from swarmgate.protocol.refusal import Code, Refusal
from swarmgate.storage.expiring.store import ExpiringStore
from swarmgate.threads import run_in_thread

_PER_CALL = 1000  # A call may restore this many references. Each is then looked for in the whole reply.
_LONGEST = 100_000  # Together they may stand for this many bytes.
_TAG = 16  # Encryption adds this many bytes to each value.


class _Use(NamedTuple):
    """A reference that stands where it may be restored."""

    path: Path
    found: re.Match[str]
    source: str  # If it is making a round trip, it must have come from this connector.

    @property
    def key(self) -> str:
        return _key(self.found[1], self.found[2], self.source)


def _key(kind: str, reference: str, source: str = "") -> str:
    """Where a value is kept. For round trips it is kept under its connector's name, so no other connector gets it."""
    return f"{kind}:{reference}@{source}" if source else f"{kind}:{reference}"


class Restorable(NamedTuple):
    """Which of a result's markers a later call can restore."""

    by_rule: bool  # An `unmask` rule accepts at least one of them.
    round_trips: Collection[str]  # Markers of these kinds can go back to the same connector.


class References:
    def __init__(self, store: ExpiringStore, maskers: Maskers, master: MasterKey, limits: Limits) -> None:
        self._store = store
        self._maskers = maskers
        self._limits = limits
        self._cipher = AESSIV(master.derive("references"))  # It is deterministic, so a reference is stable.
        self.kinds = self.round_trips = frozenset[str]()
        self._in_use = False  # Without an `unmask` rule or a round trip, no marker carries a reference.

    def configure(self, config: Config) -> None:
        rules = (rule for connector in config.connectors.values() for rule in connector.tools.values())
        self.kinds = frozenset(kind for rule in rules for kind in rule.unmask.values())
        masks = {name: connector.mask.over(config.mask) for name, connector in config.connectors.items()}
        self.round_trips = frozenset(name for name, mask in masks.items() if mask.round_trip)
        self._in_use = bool(self.kinds or self.round_trips)

    async def mask(self, call: Call, result: Json, large: bool) -> tuple[Json, Restorable | None]:
        """The masked result. Its markers of the kinds that some call can restore carry references."""
        mask = call.masker(self._maskers).message
        if not large:
            tally = self._tally(call) if self._in_use else Budgeted(call.record.masked)
            tally.characters_left = READ_ON_THE_LOOP
            try:
                masked = mask(call.method, result, tally)
            except OverBudget:
                large = True
        if large:
            masked = await run_in_thread(mask, call.method, result, tally := self._tally(call))
        if not tally:
            return masked, None
        call.record.masked = dict(tally)
        if (backend := call.backend) and backend.offers("resources"):
            relink = partial(with_private_links, backend.connector, result, masked)
            masked = await run_in_thread(relink) if large else relink()
        encrypted = call.state.pop(References, None)
        return masked, await self._keep(call, encrypted) if encrypted else None

    async def mask_and_reshape(self, call: Call, value: Any, reshape: Callable[[Any], Any]) -> Any:
        """Mask a value that a connector is about to reshape. Only the markers that are left afterwards count."""
        mask, tally = call.masker(self._maskers).data, self._tally(call)
        is_long = len(dumps(value)) > READ_ON_THE_LOOP
        reshaped = reshape(await run_in_thread(mask, value, tally) if is_long else mask(value, tally))
        left = [tuple(each[1:-1].split(":")[1:]) for each in MARKER.findall(dumps(reshaped))]
        call.record.masked = dict(Counter(each[0] for each in left) & Counter(tally))
        encrypted = call.state.get(References, {})
        call.state[References] = {key: encrypted[key] for key in encrypted.keys() & left}
        return reshaped

    def _tally(self, call: Call) -> Budgeted:
        """Return a tally that goes on from the call's counts. The values that it refers to gather in `call.state`."""
        kinds = self.kinds | ROUND_TRIP_KINDS if call.tool.connector in self.round_trips else self.kinds
        if not kinds:
            return Budgeted(call.record.masked)
        encrypted = call.state.setdefault(References, {})
        return Referring(kinds, partial(self._refer, call.token.id, encrypted), call.record.masked)

    def _refer(self, token: str, kept: dict[tuple[str, str], bytes], kind: str, value: str) -> str:
        encrypted = self._cipher.encrypt(value.encode(errors="surrogatepass"), [token.encode(), kind.encode()])
        reference = b32encode(encrypted[:5]).decode().lower()
        key = kind, reference
        # If two values happen to get the same reference, it restores neither.
        kept[key] = encrypted if kept.get(key, encrypted) == encrypted else b""
        return reference

    async def _keep(self, call: Call, encrypted: dict[tuple[str, str], bytes]) -> Restorable:
        kept = {_key(*key): value for key, value in encrypted.items() if key[0] in self.kinds}
        by_rule, own = bool(kept), []
        if call.tool.connector in self.round_trips:
            # A value that `unmask` brought here does not become this connector's own by being echoed.
            unmasked = call.restored.unmasked if call.restored else ()
            own = [key for key in encrypted if key[0] in ROUND_TRIP_KINDS and _key(*key) not in unmasked]
            kept |= {_key(*key, call.tool.connector): encrypted[key] for key in own}
        await self._store.put(call.token.id, kept, self._limits.reference_lifetime, self._limits.stored_references)
        return Restorable(by_rule, {kind for kind, _ in own})

    async def restore(self, call: Call) -> None:
        """Put the values of references into the arguments. Any other marker is left for `refuse_markers`."""
        if not (uses := self._uses(call)):
            return
        values = await self._values(call.token.id, uses)
        given, call.params = call.arguments, {**call.params, "arguments": _restored(call, uses, values)}
        masker = Concealing(call.masker(self._maskers), {values[use.key]: use.found[0] for use in uses})
        call.restored = Restored(given, masker, {use.key for use in uses if not use.source})

    def _uses(self, call: Call) -> list[_Use]:
        uses = list(islice(self._candidates(call), _PER_CALL + 1))
        if len(uses) > _PER_CALL:
            raise Refusal(Code.VALIDATION_ERROR, f"One call may use {_PER_CALL} references.", "Send fewer at a time.")
        schema, arguments = call.tool.input_schema, call.arguments
        return [use for use in uses if not use.source or may_round_trip(use.found[1], schema, arguments, use.path)]

    def _candidates(self, call: Call) -> Iterator[_Use]:
        """The references that an `unmask` rule names, and those that are a whole value and so may make a round trip."""
        named = {(steps_of(path), kind) for path, kind in call.tool.rule.unmask.items()}
        has_round_trips = call.method == TOOL_CALL and call.tool.connector in self.round_trips
        for path, text in marked_strings(call.arguments):
            keys = keys_of(path)
            for found in REFERENCE.finditer(text):
                if (keys, found[1]) in named:
                    yield _Use(path, found, "")
                elif has_round_trips and found[0] == text:
                    yield _Use(path, found, call.tool.connector)

    async def _values(self, token: str, uses: list[_Use]) -> dict[str, str]:
        encrypted = await self._store.get(token, list({use.key for use in uses}))
        if unknown := next((use for use in uses if not encrypted.get(use.key)), None):
            by = f" by the connector {unknown.source}" if unknown.source else ""
            raise Refusal(
                Code.MASKED_VALUE,
                f"The reference {unknown.found[0]} has expired, or was not given to your token{by}. Nothing was sent.",
                f"Read the value again{' from that connector' if by else ''}, "
                "and pass the marker from that result exactly as it is.",
            )
        if sum(len(encrypted[use.key]) - _TAG for use in uses) > _LONGEST:
            raise Refusal(
                Code.VALIDATION_ERROR,
                f"The references of one call may stand for {_LONGEST:,} bytes.",
                "Nothing was sent. Send fewer at a time.",
            )
        try:
            return {
                key: self._cipher.decrypt(each, [token.encode(), key.split(":")[0].encode()]).decode(errors="replace")
                for key, each in encrypted.items()
            }
        except InvalidTag:  # A fleet's Redis keeps the values from before a rotation of the master key.
            raise Refusal(
                Code.MASKED_VALUE,
                "A reference has expired. Nothing was sent.",
                "Read the value again, and pass the marker from that result exactly as it is.",
            ) from None


def _restored(call: Call, uses: list[_Use], values: dict[str, str]) -> Json:
    """The call's arguments, with each reference replaced by its value."""
    changed: dict[Path, Any] = {}
    for path, group in groupby(uses, lambda use: use.path):
        within = list(group)
        text = within[0].found.string
        changed[path] = edited(text, [(*use.found.span(), values[use.key]) for use in within])
        if text == within[0].found[0]:
            changed[path] = as_declared(changed[path], call.tool.input_schema, call.arguments, path)
    return with_values(call.arguments, changed)
