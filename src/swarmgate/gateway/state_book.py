"""All that is declared about shared state: in the file, and by the connectors that are trusted to."""

from swarmgate.config.models import Config
from swarmgate.gateway.call import Call
from swarmgate.gateway.catalogue import Catalogue
from swarmgate.gateway.entries import Entries, Entry
from swarmgate.gateway.maskers import Maskers
from swarmgate.policy.keys import Key, covers, is_concrete
from swarmgate.policy.scopes import Scopes
from swarmgate.swarm.rules import Rules
from swarmgate.swarm.templates import Template


class StateBook:
    def __init__(self, config: Config, catalogue: Catalogue, maskers: Maskers) -> None:
        self._config = config
        self._catalogue = catalogue
        self._maskers = maskers
        self._built_from: Entries | None = None
        self._rules = Rules((), ())
        self._guarded: list[Entry] = []

    def _refresh(self) -> None:
        if self._built_from is self._catalogue.entries:
            return
        self._built_from = self._catalogue.entries
        self._guarded = [entry for entry in self._built_from.tools.values() if entry.access]
        # The file's readers count even while their connector is down, or its writers would go unchecked meanwhile.
        connectors = self._config.connectors.values()
        reads = [text for each in connectors for rule in each.tools.values() if not rule.hidden for text in rule.reads]
        reads += [text for entry in self._guarded if entry.access for text in entry.access.declared.reads]
        declared = [rule for entry in self._guarded for rule in entry.state_rules.items()]
        self._rules = Rules([*declared, *self._config.state.items()], reads)

    @property
    def rules(self) -> Rules:
        self._refresh()
        return self._rules

    @property
    def in_use(self) -> bool:
        self._refresh()
        return bool(self._guarded)

    def reader_of(self, key: Key, scopes: Scopes) -> tuple[Entry, Template] | None:
        """The permitted tool that best refreshes a key: a query before a write, one key before many."""
        self._refresh()
        found = [
            (entry, template)
            for entry in self._guarded
            if entry.access and scopes.permits(entry.scope_name, entry.verb)
            for template in entry.access.reads
            if covers(template.pattern, key) and (entry.access.declared.complete or _can_give(template, key))
        ]
        return min(found, key=_cost, default=None)

    def masked(self, call: Call, text: str) -> str:
        return self._maskers.get(call.connector, call.token.scopes.reveal).text(text, {})


def _can_give(template: Template, key: Key) -> bool:
    """Whether some arguments make the template give exactly this key."""
    return len(template.segments) == len(key) and all(
        parts not in (("*",), ("**",)) or parts == (each,) for parts, each in zip(template.segments, key, strict=True)
    )


def _cost(reader: tuple[Entry, Template]) -> tuple[bool, bool]:
    entry, template = reader
    return entry.verb != "query", not is_concrete(tuple(str(parts[0]) for parts in template.segments))
