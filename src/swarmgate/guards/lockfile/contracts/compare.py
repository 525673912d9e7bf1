"""Compares two contracts of one connector."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any

from swarmgate.guards.lockfile.contracts.contract import (
    PARTS,
    Contract,
    ContractChange,
    ContractFinding,
    Level,
    compare_text,
)
from swarmgate.guards.lockfile.contracts.hashed_names import differ_only_in_hashed_names
from swarmgate.guards.lockfile.contracts.schemas import SchemaPlace, compare_schemas, is_names
from swarmgate.protocol import eras
from swarmgate.protocol.jsonrpc import Json

PRIVATE = "private "  # This begins an entry of `Contract.egress` that no wildcard covers.
_NO_EFFECT = ContractFinding(Level.COSMETIC, "it is written differently, and means the same")


def compare(connector: str, locked: Contract | None, now: Contract | None) -> list[ContractChange]:
    """Return every difference.

    A new part is withheld whatever its level, since nobody has read its text. A new resource is not, since it is data.
    """
    if now is None:
        return [ContractChange(connector, "connector", connector, False, Level.BREAKING, "it is no longer configured")]
    changes: list[ContractChange] = []

    def note(part: str, name: str, finding: ContractFinding, unread: bool = False) -> None:
        changes.append(ContractChange(connector, part, name, unread or finding.level.reaches(Level.RISKY), *finding))

    if locked is None:
        note("connector", connector, ContractFinding(Level.RISKY, "it is not in the lockfile"))
        return changes
    for finding in _compare_access(locked, now):
        note("connector", connector, finding)
    for finding in compare_text("the text", locked.instructions, now.instructions):
        note("instructions", connector, finding)
    for table, (part, _) in PARTS.items():
        old, new = getattr(locked, table), getattr(now, table)
        for name in sorted(old.keys() | new.keys()):
            if name not in new:
                note(part, name, ContractFinding(Level.BREAKING, "it was removed, and agents may rely on it"))
            elif name not in old:
                added = ContractFinding(
                    Level.SAFE, "it is new, which breaks no caller", None, new[name].get("description")
                )
                note(part, name, added, unread=part != "resource")
            elif old[name] != new[name]:
                for finding in list(_compare_definition(old[name], new[name])) or [_NO_EFFECT]:
                    note(part, name, finding)
        for name in sorted(old.keys() & new.keys()) if locked.requests else ():
            before, after = (each.requests.get(table, {}).get(name) for each in (locked, now))
            if before != after:
                note(part, name, ContractFinding(Level.RISKY, "the request that it sends was changed", before, after))
    for name in sorted(locked.tools.keys() & now.tools.keys()):
        for finding in _compare_places(locked.argument_places.get(name, {}), now.argument_places.get(name, {})):
            note("tool", name, finding)
    return changes


def _compare_places(old: dict[str, str], new: dict[str, str]) -> Iterator[ContractFinding]:
    """Compare where a tool's arguments are sent. One that was added or removed shows in the tool's schema."""
    for argument in sorted(old.keys() & new.keys()):
        if (before := old[argument]) != (after := new[argument]):
            yield ContractFinding(Level.RISKY, f"argument {argument} is sent in another place or form", before, after)


def _compare_access(old: Contract, new: Contract) -> Iterator[ContractFinding]:
    """Compare the connector's kind, its code, its credentials and the hosts that it can call."""
    if old.kind != new.kind:
        yield ContractFinding(Level.RISKY, "it is another kind of connector", old.kind, new.kind)
    if old.bundle != new.bundle:
        yield ContractFinding(
            Level.RISKY, "its code was changed, so any tool may act differently", old.bundle, new.bundle
        )
    for field, gains, loses in (
        ("credentials", "it takes a new credential", "it no longer takes the credential"),
        ("hosts", "it calls a new host", "it no longer calls the host"),
        ("egress", "its egress now allows", "its egress no longer lists"),
    ):
        was, now = set(getattr(old, field)), set(getattr(new, field))
        for name in sorted(now - was):
            covered = field == "egress" and not name.startswith(PRIVATE) and any(fnmatchcase(name, e) for e in was)
            yield ContractFinding(Level.SAFE if covered else Level.RISKY, f"{gains}: {name}")
        yield from (ContractFinding(Level.SAFE, f"{loses}: {name}") for name in sorted(was - now))


def _compare_definition(old: Json, new: Json) -> Iterator[ContractFinding]:
    for field in sorted(old.keys() | new.keys()):
        before, after = old.get(field), new.get(field)
        if before == after:
            continue
        if field == "verb":
            yield _compare_verb(before, after)
        elif field == "outputSchema" and before is None:
            # No agent is shown its text before it is locked, since the tool is listed as it was.
            yield ContractFinding(Level.SAFE, "it now declares its output, which breaks no caller", None, after)
        elif field in ("inputSchema", "outputSchema"):
            if not differ_only_in_hashed_names(before, after):
                yield from compare_schemas(SchemaPlace(field == "inputSchema"), before, after)
        elif field == "arguments" and (schemas := _as_schemas(before, after)):
            yield from compare_schemas(SchemaPlace(True), *schemas)
        elif field in ("_meta", "annotations") and all(isinstance(each, dict | None) for each in (before, after)):
            yield from _compare_hints(field, before or {}, after or {}, old.get("verb") != new.get("verb"))
        else:
            yield from compare_text(f"the {field}", before, after)


def _compare_verb(before: Any, after: Any) -> ContractFinding:
    if before == "query":
        return ContractFinding(Level.BREAKING, "it can now change things, so read-only tokens lose it", before, after)
    if after == "query":
        return ContractFinding(Level.RISKY, "it now claims only to read, so read-only tokens gain it", before, after)
    return ContractFinding(Level.RISKY, "its verb was changed, and clients decide by it whether to ask", before, after)


def _compare_hints(field: str, old: Json, new: Json, verb_changed: bool) -> Iterator[ContractFinding]:
    for key in sorted(old.keys() | new.keys()):
        before, after = old.get(key), new.get(key)
        if key == eras.FIELDS and is_names(before) and is_names(after):
            shown = ({"properties": dict.fromkeys(each or ())} for each in (before, after))
            yield from compare_schemas(SchemaPlace(False), *shown)
        elif not (verb_changed and key in ("readOnlyHint", "destructiveHint")):
            yield from compare_text(f"{field}.{key}", before, after)


def _as_schemas(*sides: Any) -> list[Json] | None:
    """Turn a prompt's arguments into schemas, so that the rules for a tool's arguments apply.

    Return None if malformed.
    """
    schemas = []
    for side in sides:
        arguments = [] if side is None else side
        if not isinstance(arguments, list) or not all(isinstance(each, dict) for each in arguments):
            return None
        named = {str(each.get("name")): each for each in arguments}
        fields = {
            name: {k: v for k, v in each.items() if k not in ("name", "required")} for name, each in named.items()
        }
        schemas.append({"properties": fields, "required": [name for name in named if named[name].get("required")]})
    return schemas
