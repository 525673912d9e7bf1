"""Holding each connector to the lockfile. Agents are shown no definition but the locked one."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from swarmgate.audit.entry import AuditEntry
from swarmgate.catalogue.maskers import Maskers
from swarmgate.config.changes import own_copy
from swarmgate.config.connectors import GATEWAY
from swarmgate.config.models import Config
from swarmgate.connectors.base import Connector, ConnectorListing
from swarmgate.guards.lockfile.contracts import PARTS, Contract, ContractChange, compare
from swarmgate.guards.lockfile.file import FILE_NAME, Locked, read_lock
from swarmgate.guards.lockfile.portable import Portable, contract_of
from swarmgate.protocol.jsonrpc import Json

_MOST_RECORDED = 100  # changes in one record; a connector decides how many there are
_LONGEST_NAME = 200


@dataclass(frozen=True)
class Screened:
    surface: ConnectorListing  # what agents may be shown
    drift: list[ContractChange] = field(default_factory=list)
    withheld: dict[str, list[str]] = field(default_factory=dict)  # own names, by table
    whole: bool = False  # nothing of the connector may be used


class LockfileGuard:
    def __init__(self, config: Config, maskers: Maskers, record: Callable[[AuditEntry], None]) -> None:
        self.path = config.path(FILE_NAME)
        self.locked: Locked | None = read_lock(self.path)
        self.file = own_copy(config)  # without overrides
        self._maskers = maskers
        self._record = record
        self._recorded: dict[str, list[ContractChange]] = {}

    def _portable(self) -> Portable:
        return Portable(self.path.parent, self._maskers.scrub)

    def contract(self, connector: Connector, surface: ConnectorListing) -> Contract:
        return contract_of(connector, surface, self._maskers, self._portable(), self.file)

    def changes(self, name: str, now: Contract | None) -> list[ContractChange]:
        return compare(name, self._entry(name, self._portable()), now)

    def _entry(self, name: str, portable: Portable) -> Contract | None:
        """Cleaned like the other side: what was plain text where it was locked may be a secret or a folder here."""
        entry = (self.locked or {}).get(name)
        return portable.contract(dict(entry)) if entry else None

    def screen(self, connector: Connector, surface: ConnectorListing) -> Screened:
        if self.locked is None:
            return Screened(surface)
        portable = self._portable()
        locked = self._entry(connector.name, portable)
        drift = compare(connector.name, locked, contract_of(connector, surface, self._maskers, portable, self.file))
        self._note(connector.name, drift)
        barred = {(each.part, each.name) for each in drift if each.withheld}
        if locked is None or ("connector", connector.name) in barred:
            names = {table: [each[key] for each in getattr(surface, table)] for table, (_, key) in PARTS.items()}
            names["tools"] = [name for name in names["tools"] if not connector.config.rule_for(name).hidden]
            return Screened(
                ConnectorListing(protocol=surface.protocol, problems=surface.problems), drift, names, whole=True
            )
        drifted = {(each.part, each.name) for each in drift}
        shown: Json = {}
        withheld: dict[str, list[str]] = {}
        for table, (part, identity) in PARTS.items():
            shown[table], gone = [], {name for each, name in barred if each == part}
            withheld[table] = []
            for definition in getattr(surface, table):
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
        return Screened(replace(surface, **shown), drift, withheld)

    def _note(self, connector: str, drift: list[ContractChange]) -> None:
        """The chain is kept for good, so it gets names and levels, and none of the new text."""
        if drift == self._recorded.get(connector, []):
            return
        self._recorded[connector] = drift
        changes = [
            {"part": each.part, "name": each.name[:_LONGEST_NAME], "level": each.level, "withheld": each.withheld}
            for each in sorted(drift, key=lambda each: not each.withheld)[:_MOST_RECORDED]
        ]
        self._record(AuditEntry(GATEWAY, "lock.drift", {"subject": connector, "count": len(drift), "changes": changes}))


def _without_verb(definition: Json) -> Json:
    """In the lockfile that field is the gateway's, so a connector's own was never compared."""
    return {key: value for key, value in definition.items() if key != "verb"}
