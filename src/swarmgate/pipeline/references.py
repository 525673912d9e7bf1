"""The stages that let an agent use a value that it may not see: a marker gets a reference, and later its value back."""

import re
from base64 import b32encode
from collections.abc import Iterator
from functools import partial
from itertools import groupby, islice
from typing import Any, NamedTuple

from cryptography.hazmat.primitives.ciphers.aead import AESSIV

from swarmgate.auth.master_key import MasterKey
from swarmgate.catalogue.maskers import Maskers
from swarmgate.config.limits import Limits
from swarmgate.config.models import Config
from swarmgate.masking.echoes import Concealing
from swarmgate.masking.markers import Budgeted, OverBudget, Referring, edited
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
from swarmgate.pipeline.call import TOOL_CALL, Call
from swarmgate.protocol.jsonrpc import Json
from swarmgate.protocol.refusal import Code, Refusal
from swarmgate.storage.expiring.store import ExpiringStore
from swarmgate.threads import run_in_thread

_READ_ON_THE_LOOP = 8192  # The readers take up to about ten milliseconds for this many characters.
_PER_CALL = 1000  # references restored; each is then looked for in the whole reply
_LONGEST = 100_000  # bytes that they stand for


class _Use(NamedTuple):
    """A reference that stands where it may be restored."""

    path: Path
    found: re.Match[str]
    source: str  # The connector that it must have come from, if it is making a round trip.

    @property
    def key(self) -> str:
        return _key(self.found[1], self.found[2], self.source)


def _key(kind: str, reference: str, source: str = "") -> str:
    """Where a value is kept. For round trips it is kept under its connector's name, so no other connector gets it."""
    return f"{kind}:{reference}@{source}" if source else f"{kind}:{reference}"


class References:
    def __init__(
        self, config: Config, stash: ExpiringStore, maskers: Maskers, master: MasterKey, limits: Limits
    ) -> None:
        self._stash = stash
        self._maskers = maskers
        self._limits = limits
        self._cipher = AESSIV(master.derive("references"))  # deterministic, which makes a reference stable
        self.configure(config)

    def configure(self, config: Config) -> None:
        rules = (rule for connector in config.connectors.values() for rule in connector.tools.values())
        self.kinds = frozenset(kind for rule in rules for kind in rule.unmask.values())
        masks = {name: connector.mask.over(config.mask) for name, connector in config.connectors.items()}
        self.round_trips = frozenset(name for name, mask in masks.items() if mask.round_trip)

    async def mask(self, call: Call, result: Json, large: bool) -> Json:
        """The masked result. Its markers of the kinds that some call can restore carry references."""
        sealed: dict[tuple[str, str], bytes] = {}
        mask = self._maskers.of(call).message
        if not large:
            tally = self._tally(call, sealed)
            tally.characters_left = _READ_ON_THE_LOOP
            try:
                result = mask(call.method, result, tally)
            except OverBudget:
                large = True
        if large:
            result = await run_in_thread(mask, call.method, result, tally := self._tally(call, sealed))
        call.masked = dict(tally)
        if sealed:
            await self._keep(call, sealed)
        return result

    def _tally(self, call: Call, sealed: dict[tuple[str, str], bytes]) -> Budgeted:
        kinds = self.kinds | ROUND_TRIP_KINDS if call.connector in self.round_trips else self.kinds
        return (
            Referring(kinds, partial(self._refer, call.token.id, sealed), call.masked)
            if kinds
            else Budgeted(call.masked)
        )

    def _refer(self, token: str, kept: dict[tuple[str, str], bytes], kind: str, value: str) -> str:
        sealed = self._cipher.encrypt(value.encode(errors="surrogatepass"), [token.encode(), kind.encode()])
        reference = b32encode(sealed[:5]).decode().lower()
        key = kind, reference
        kept[key] = sealed if kept.get(key, sealed) == sealed else b""  # One that two values share restores neither.
        return reference

    async def _keep(self, call: Call, sealed: dict[tuple[str, str], bytes]) -> None:
        kept = {_key(*key): value for key, value in sealed.items() if key[0] in self.kinds}
        call.has_references = bool(kept)
        if call.connector in self.round_trips:
            # A value that `unmask` brought here does not become this connector's own by being echoed.
            own = [key for key in sealed if key[0] in ROUND_TRIP_KINDS and _key(*key) not in call.unmasked]
            kept |= {_key(*key, call.target.connector): sealed[key] for key in own}
            call.round_trips = {kind for kind, _ in own}
        await self._stash.keep(call.token.id, kept, self._limits.reference_lifetime, self._limits.stored_references)

    async def restore(self, call: Call) -> None:
        """Put the values of references into the arguments. Any other marker is left for the next stage to judge."""
        if not (uses := self._uses(call)):
            return
        values = await self._values(call.token.id, uses)
        call.given = call.arguments
        call.params = {**call.params, "arguments": _restored(call, uses, values)}
        call.unmasked = {use.key for use in uses if not use.source}
        call.masker = Concealing(self._maskers.of(call), {values[use.key]: use.found[0] for use in uses})

    def _uses(self, call: Call) -> list[_Use]:
        uses = list(islice(self._candidates(call), _PER_CALL + 1))
        if len(uses) > _PER_CALL:
            raise Refusal(Code.VALIDATION_ERROR, f"One call may use {_PER_CALL} references.", "Send fewer at a time.")
        schema, arguments = call.target.input_schema, call.arguments
        return [use for use in uses if not use.source or may_round_trip(use.found[1], schema, arguments, use.path)]

    def _candidates(self, call: Call) -> Iterator[_Use]:
        """The references that an `unmask` rule names, and those that are a whole value and so may make a round trip."""
        named = {(steps_of(path), kind) for path, kind in call.target.rule.unmask.items()}
        has_round_trips = call.method == TOOL_CALL and call.connector in self.round_trips
        for path, text in marked_strings(call.arguments):
            keys = keys_of(path)
            for found in REFERENCE.finditer(text):
                if (keys, found[1]) in named:
                    yield _Use(path, found, "")
                elif has_round_trips and found[0] == text:
                    yield _Use(path, found, call.target.connector)

    async def _values(self, token: str, uses: list[_Use]) -> dict[str, str]:
        sealed = await self._stash.get(token, list({use.key for use in uses}))
        if unknown := next((use for use in uses if not sealed.get(use.key)), None):
            by = f" by the connector {unknown.source}" if unknown.source else ""
            raise Refusal(
                Code.MASKED_VALUE,
                f"The reference {unknown.found[0]} has expired, or was not given to your token{by}. Nothing was sent.",
                f"Read the value again{' from that connector' if by else ''}, "
                "and pass the marker from that result exactly as it is.",
            )
        if sum(len(sealed[use.key]) for use in uses) > _LONGEST:
            raise Refusal(
                Code.VALIDATION_ERROR,
                f"The references of one call may stand for {_LONGEST:,} bytes.",
                "Nothing was sent. Send fewer at a time.",
            )
        return {
            key: self._cipher.decrypt(each, [token.encode(), key.split(":")[0].encode()]).decode(errors="replace")
            for key, each in sealed.items()
        }


def _restored(call: Call, uses: list[_Use], values: dict[str, str]) -> Json:
    """The call's arguments, with each reference replaced by its value."""
    changed: dict[Path, Any] = {}
    for path, group in groupby(uses, lambda use: use.path):
        within = list(group)
        text = within[0].found.string
        changed[path] = edited(text, [(*use.found.span(), values[use.key]) for use in within])
        if text == within[0].found[0]:
            changed[path] = as_declared(changed[path], call.target.input_schema, call.arguments, path)
    return with_values(call.arguments, changed)
