"""Giving a connector's tools their keys of shared state: from the file, and from the connector if it is trusted."""

from pydantic import ValidationError

from swarmgate.catalogue.entries import CatalogueEntries, CatalogueEntry
from swarmgate.config.connectors import CommandConfig, ConnectorConfig
from swarmgate.config.errors import problem_of
from swarmgate.config.models import Config
from swarmgate.config.state import Declared, StateRule, ToolKeys
from swarmgate.guards.shared_state.receipts import list_argument
from swarmgate.guards.shared_state.rules import KeyAccess, KeyRules, access_of
from swarmgate.protocol import eras
from swarmgate.protocol.jsonrpc import meta_of
from swarmgate.protocol.verbs import annotations_for

_CACHE_CONTROL = {"immutable": " [Cache-Control: immutable]", "volatile": " [Cache-Control: no-store]"}


def attach_keys(entries: CatalogueEntries, connector: ConnectorConfig, config: Config) -> None:
    marks: list[tuple[str, StateRule]] = []
    root = connector.root
    if isinstance(connector, CommandConfig) and connector.disk and "root" not in connector.model_fields_set:
        root = connector.folder_for(None, config.path)
    for entry in list(entries.tools.values()):
        try:
            declared = Declared.model_validate(meta_of(entry.listed).get(eras.STATE)) if connector.trust_keys else None
        except ValidationError as invalid:  # It asked to be guarded, so it is not served unguarded.
            del entries.tools[entry.name]
            error = invalid.errors()[0]
            problem = f"{'.'.join(map(str, error['loc']))}: {problem_of(error)}"
            entries.problems.append(f"the tool {entry.own_name} is left out: its keys are not valid ({problem})")
            continue
        own = {name: getattr(entry.rule, name) for name in entry.rule.model_fields_set & set(ToolKeys.model_fields)}
        keys = declared.model_copy(update=own) if declared else entry.rule
        own_marks = declared.state if declared else {}
        marks += own_marks.items()
        if keys.reads or keys.writes or keys.needs:
            entry.state[KeyAccess] = KeyAccess(keys, config.path(root), own_marks, connector.receipts)
            entry.strict = True
    rules = KeyRules([*marks, *config.state.items()], ())
    for entry in entries.tools.values():
        if access := access_of(entry):
            _describe(entry, access, rules)


def _describe(entry: CatalogueEntry, access: KeyAccess, rules: KeyRules) -> None:
    if access.writes and entry.verb == "query":  # Whatever it says of itself, it must never be sent twice.
        entry.verb = "mutation"
        entry.listed["annotations"] = (entry.listed.get("annotations") or {}) | annotations_for("mutation")
    if access.takes_receipts and (access.writes or access.needs):
        list_argument(entry)
    marks = {rules.mark(template.pattern) for template in access.writes or access.reads}
    if len(marks) == 1 and (suffix := _CACHE_CONTROL.get(marks.pop())):
        entry.listed["description"] = (entry.listed.get("description", "").removesuffix(suffix) + suffix).lstrip()
