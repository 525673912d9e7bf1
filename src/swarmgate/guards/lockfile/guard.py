"""Holds each connector to the lockfile. Agents are shown no definition but the locked one."""

from collections.abc import Callable
from dataclasses import replace

from swarmgate.audit.entry import AuditEntry
from swarmgate.auth.oauth.source import is_per_person
from swarmgate.catalogue.backend import Backend, Review
from swarmgate.catalogue.entries import CatalogueEntry
from swarmgate.catalogue.maskers import Maskers
from swarmgate.config.connectors import GATEWAY
from swarmgate.config.models import Config
from swarmgate.connectors.base import Connector, ConnectorListing
from swarmgate.guards.lockfile.contracts import PARTS, Contract, ContractChange, compare
from swarmgate.guards.lockfile.file import FILE_NAME, Locked, read_lock
from swarmgate.guards.lockfile.portable import Portable, contract_of, without_private
from swarmgate.pipeline.call import Call
from swarmgate.pipeline.guard import Guard
from swarmgate.pipeline.refusals import shown_name
from swarmgate.pipeline.resolve import requested_entry
from swarmgate.protocol.jsonrpc import Json
from swarmgate.protocol.refusal import Code, Refusal

_MOST_RECORDED = 100  # One record names at most this many changes, as a connector decides how many there are.
_LONGEST_NAME = 200
_SUBJECTS = {"connector": "all of it is", "instructions": "its instructions are"}


class LockfileGuard(Guard):
    def __init__(self, config: Config, maskers: Maskers, record: Callable[[AuditEntry], None]) -> None:
        self.path = config.path(FILE_NAME)
        self.locked: Locked | None = read_lock(self.path)
        self.file = config  # This is the configuration as it was read, without overrides.
        self._maskers = maskers
        self._record = record
        self._recorded: dict[str, list[ContractChange]] = {}
        self._recorded_for_people: set[tuple[object, ...]] = set()

    def applies_to(self, tool: CatalogueEntry) -> bool:
        return tool.withheld

    def authorize(self, call: Call) -> None:
        name = shown_name(requested_entry(call)[1])
        raise Refusal(
            Code.CONTRACT_CHANGED,
            f"{name} is withheld, as its connector differs from what was reviewed and locked. Nothing was sent.",
            "Do not retry. Go on without it, and tell a person, who can review it with: swarmgate lock --check",
        )

    def drift(self, backend: Backend) -> list[ContractChange]:
        """How a connector, as it was last read, differs from the lockfile."""
        if self.locked is None:
            return []
        first, *others = (view.notes.get(LockfileGuard, []) for view in backend.views)
        known = set(map(_gist, first))
        return [*first, *{_gist(each): each for drift in others for each in drift if _gist(each) not in known}.values()]

    def _portable(self) -> Portable:
        return Portable(self.path.parent, self._maskers.scrub)

    def contract(self, connector: Connector, listing: ConnectorListing) -> Contract:
        return contract_of(connector, listing, self._maskers, self._portable(), self.file)

    def changes(self, name: str, now: Contract | None) -> list[ContractChange]:
        return compare(name, self._entry(name, self._portable()), now)

    def _entry(self, name: str, portable: Portable) -> Contract | None:
        """Return a locked contract, cleaned again: text that was plain where it was locked may be private here."""
        if not (entry := (self.locked or {}).get(name)):
            return None
        return portable.contract(dict(entry) | {"resources": without_private(entry.resources, self._maskers.get(name))})

    def review_listing(self, connector: Connector, listing: ConnectorListing) -> Review:
        if self.locked is None:
            return Review(listing)
        portable = self._portable()
        locked = self._entry(connector.name, portable)
        now = contract_of(connector, listing, self._maskers, portable, self.file)
        if is_per_person(connector.config):
            drift = [each for each in compare(connector.name, locked, now) if _is_listed(each, now)]
            # Many people may differ in the same way, and each new listing is reviewed.
            if new := [each for each in drift if _gist(each) not in self._recorded_for_people]:
                self._recorded_for_people.update(map(_gist, new))
                self._note(connector.name, new)
        else:
            drift = compare(connector.name, locked, now)
            self._note(connector.name, drift)
        barred = {(each.part, each.name) for each in drift if each.withheld}
        if locked is None or ("connector", connector.name) in barred:
            names = {table: [each[key] for each in getattr(listing, table)] for table, (_, key) in PARTS.items()}
            names["tools"] = [name for name in names["tools"] if not connector.config.rule_for(name).hidden]
            nothing = ConnectorListing(protocol=listing.protocol, problems=listing.problems)
            return Review(nothing, names, whole=True, problems=self._problems(drift), notes={LockfileGuard: drift})
        drifted = {(each.part, each.name) for each in drift}
        shown: Json = {}
        withheld: dict[str, list[str]] = {}
        for table, (part, identity) in PARTS.items():
            shown[table], gone = [], {name for each, name in barred if each == part}
            withheld[table] = []
            for definition in getattr(listing, table):
                own = definition[identity]
                name = portable.text(own)
                if (part, name) in barred:
                    gone.discard(name)
                    withheld[table].append(own)
                elif (part, name) in drifted and (entry := getattr(locked, table).get(name)) is not None:
                    shown[table].append(_without_verb({**portable.local(entry), identity: own}))
                else:
                    shown[table].append(_without_verb(definition))
            withheld[table] += portable.local(sorted(gone))
        withheld["tools"] = [name for name in withheld["tools"] if not connector.config.rule_for(name).hidden]
        if (instructions := ("instructions", connector.name)) in drifted:
            shown["instructions"] = None if instructions in barred else portable.local(locked.instructions)
        return Review(replace(listing, **shown), withheld, problems=self._problems(drift), notes={LockfileGuard: drift})

    def _problems(self, drift: list[ContractChange]) -> list[str]:
        notes = (
            f"{_SUBJECTS.get(each.part) or f'the {each.part} {each.name} is'} withheld, "
            f"for a difference from {self.path.name}; review it with: swarmgate lock --check"
            for each in drift
            if each.withheld
        )
        return list(dict.fromkeys(notes))

    def _note(self, connector: str, drift: list[ContractChange]) -> None:
        """Record drift in the audit chain. That is kept for good, so it gets names and levels but no new text."""
        if drift == self._recorded.get(connector, []):
            return
        self._recorded[connector] = drift
        changes = [
            {"part": each.part, "name": each.name[:_LONGEST_NAME], "level": each.level, "withheld": each.withheld}
            for each in sorted(drift, key=lambda each: not each.withheld)[:_MOST_RECORDED]
        ]
        self._record(AuditEntry(GATEWAY, "lock.drift", {"subject": connector, "count": len(drift), "changes": changes}))


def _gist(change: ContractChange) -> tuple[object, ...]:
    """What the audit chain is told of a change."""
    return change.connector, change.part, change.name, change.level, change.withheld


def _is_listed(change: ContractChange, now: Contract) -> bool:
    """Whether the changed part is in this listing. It is no drift that a person is offered less than was locked."""
    if change.part == "instructions":
        return now.instructions is not None
    return all(change.name in getattr(now, table) for table, (part, _) in PARTS.items() if part == change.part)


def _without_verb(definition: Json) -> Json:
    """Drop `verb`. The lockfile keeps the gateway's verb under that key, so a connector's own was never compared."""
    return {key: value for key, value in definition.items() if key != "verb"}
