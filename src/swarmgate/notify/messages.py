"""Words events for a person. Whatever the gateway did not write itself is masked, and then made plain text."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from swarmgate.audit.error_text import without_masked_arguments
from swarmgate.auth.tokens import Tokens
from swarmgate.catalogue.catalogue import Catalogue
from swarmgate.catalogue.maskers import Maskers
from swarmgate.config.notify import EventKind
from swarmgate.errors import SwarmgateError
from swarmgate.guards.approvals.requests import Approval, Approvals
from swarmgate.guards.halts.store import Halts
from swarmgate.guards.traps.guard import SPRUNG
from swarmgate.masking import Masker
from swarmgate.masking.names import kind_of
from swarmgate.masking.references import ROUND_TRIP_KINDS, steps_of
from swarmgate.notify.events import Event
from swarmgate.notify.plain_text import plain
from swarmgate.protocol.tool_names import SEPARATOR
from swarmgate.threads import run_in_thread

# The most urgent kind comes first, so that a flood of requests cannot push a trap out of a message.
_TITLES: dict[EventKind, str] = {
    "trap": "a trap was sprung",
    "halt": "an emergency stop",
    "lock": "a connector has changed",
    "breaker": "a budget is used up",
    "approval": "a call waits for approval",
}
_PAGES: dict[EventKind, str] = {
    "trap": "security",
    "halt": "connectors",
    "lock": "security",
    "breaker": "breaker",
    "approval": "connectors",
}
_NAME, _SENTENCE = 64, 240  # These are the most characters shown of a name, and of a reason or of arguments.
_ROOM = 1500  # The events of one message take at most this many characters. Discord refuses more than 2,000 in all.
_CHANGES = 3


@dataclass(frozen=True)
class Message:
    title: str
    body: str
    link: str | None

    def as_text(self) -> str:
        return f"{self.body}\n\nConsole: {self.link}" if self.link else self.body

    def as_markdown(self) -> str:
        """The body needs no escapes, as it holds nothing that Markdown acts on. Two spaces keep a line's end."""
        body = "\n\n".join(each.replace("\n", "  \n") for each in self.body.split("\n\n"))
        return f"{body}\n\n[Open the console]({self.link})" if self.link else body


def sample(kinds: Sequence[EventKind], address: str | None) -> Message:
    text = f"This is a test. Messages about these events will come here: {', '.join(kinds)}."
    return Message("Swarmgate: a test", text, address and f"{address}/console")


def _without_restored(value: Any, keys: tuple[str, ...], unmasked: set[tuple[str, ...]], round_trip: bool) -> Any:
    """Hide each argument where a marker may have become its value again, as the masker may not know that value."""
    if isinstance(value, dict):
        return {key: _without_restored(item, (*keys, key), unmasked, round_trip) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_restored(item, keys, unmasked, round_trip) for item in value]
    return "(hidden)" if keys in unmasked or (round_trip and kind_of(keys[-1]) in ROUND_TRIP_KINDS) else value


@dataclass(frozen=True)
class Composer:
    """Turns events into a message. Records hold only ids, so it looks up the names, the reasons and the arguments."""

    approvals: Approvals
    halts: Halts
    tokens: Tokens
    catalogue: Catalogue
    maskers: Maskers

    async def compose(self, events: list[Event], address: str | None) -> Message | None:
        """Return one message for all the events, or None if none of them still needs a person."""
        shown: dict[str, EventKind] = {}
        left_out: Counter[EventKind] = Counter()
        for event in sorted(events, key=lambda each: list(_TITLES).index(each.kind)):
            if left_out:
                left_out[event.kind] += 1
            elif (text := await self._describe(event)) and text not in shown:
                if sum(map(len, shown)) + len(text) > _ROOM:
                    left_out[event.kind] += 1
                else:
                    shown[text] = event.kind
        if not shown:
            return None
        paragraphs, first, others = list(shown), next(iter(shown.values())), len(shown) + left_out.total() - 1
        if left_out:
            counts = ", ".join(f"{kind} ({count:,})" for kind, count in left_out.items())
            paragraphs.append(f"More events than fit here: {counts}.")
        title = f"Swarmgate: {_TITLES[first]}" + (f", and {others:,} more" if others else "")
        return Message(title, "\n\n".join(paragraphs), address and f"{address}/console/{_PAGES[first]}")

    async def _describe(self, event: Event) -> str | None:
        match event.kind:
            case "approval":
                return await self._approval(event)
            case "trap":
                return f"The token {self._token(event.token)} {SPRUNG.get(event.trap, 'sprang a trap')}, and is halted."
            case "halt":
                halt = self.halts.in_force.get(event.subject)
                reason = f"\nReason: {self._text(halt.reason, _SENTENCE)}" if halt and halt.reason else ""
                return f"The operator {self._token(event.token)} halted {self._target(event.subject)}.{reason}"
            case "breaker":
                until = f"{datetime.fromtimestamp(event.until, UTC):%Y-%m-%d %H:%M:%S} UTC"
                return f"The budget of {self._target(event.account)} is used up. Its calls are refused until {until}."
            case "lock":
                return self._drift(event)

    async def _approval(self, event: Event) -> str | None:
        state, _ = await self.approvals.state(event.subject)
        if state != "pending":
            return None
        try:
            asked = await self.approvals.get(event.subject)
        except SwarmgateError:
            return None  # It has just expired.
        connector, _, tool = asked.tool.partition(SEPARATOR)
        if entry := self.catalogue.entries.tools.get(asked.tool):
            connector, tool = entry.connector, entry.own_name
        masker = self.maskers.get(connector)
        label = f" (agent {json.dumps(self._text(asked.agent, _NAME, masker), ensure_ascii=False)})"
        why = without_masked_arguments(asked.why, asked.arguments, masker)
        lines = [
            f"The token {self._token(asked.token)}{label if asked.agent else ''} wants to call "
            f"{self._text(tool, _NAME)} on {self._text(connector, _NAME)}.",
            f"Why: {self._text(why, _SENTENCE, masker) or 'This tool always needs a person.'}",
            f"Arguments: {await self._arguments(asked, masker)}",
            f"Request: {asked.id}",
        ]
        return "\n".join(lines)

    async def _arguments(self, asked: Approval, masker: Masker) -> str:
        if (entry := self.catalogue.entries.tools.get(asked.tool)) is None:
            return "see the console."  # Without the tool's rule, it is not known which of them were restored.
        unmasked, round_trip = set(map(steps_of, entry.rule.unmask)), self.maskers.rules(entry.connector).round_trip

        def mask() -> str:
            shown = _without_restored(asked.arguments, (), unmasked, round_trip)
            return json.dumps(masker.arguments(shown), ensure_ascii=False)

        return plain(await run_in_thread(mask), _SENTENCE)

    def _drift(self, event: Event) -> str:
        lines = [f"The connector {self._text(event.subject, _NAME)} differs from the lockfile."]
        for change in event.changes[:_CHANGES]:
            what = self._text(f"{change.part} {change.name}", _NAME)
            lines.append(f"{'Withheld' if change.withheld else 'Changed'}: {what}")
        if event.count > _CHANGES:
            lines.append(f"Other changes: {event.count - _CHANGES:,}")
        return "\n".join(lines)

    def _target(self, name: str) -> str:
        """Word a halt's target or a budget's account, such as `token:ID` or `connector:NAME/ID`."""
        whole, _, share = name.partition("/")
        kind, _, subject = whole.partition(":")
        if not subject:
            words = "the whole gateway"
        else:
            words = f"the {kind} {self._token(subject) if kind == 'token' else self._text(subject, _NAME)}"
        return f"{words} for the token {self._token(share)}" if share else words

    def _token(self, token_id: str) -> str:
        return self._text(next((each.name for each in self.tokens.all() if each.id == token_id), token_id), _NAME)

    def _text(self, text: str, most: int, masker: Masker | None = None) -> str:
        return plain((masker or self.maskers.get(None)).text(text, {}), most)
