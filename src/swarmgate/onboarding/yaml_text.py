"""Edits to the text of swarmgate.yaml, such as adding or removing a connector, that leave the rest of it as it is."""

import io
import json
import re
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from typing import Any, Protocol

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.error import YAMLError
from ruamel.yaml.events import AliasEvent, CollectionStartEvent, ScalarEvent
from ruamel.yaml.nodes import MappingNode, SequenceNode
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from swarmgate.errors import SwarmgateError
from swarmgate.onboarding.files import with_line_ends_of
from swarmgate.onboarding.recipes import with_recipe

_FIRST = """\
# Every call to these connectors is checked, budgeted, masked and recorded.
# After a change, `swarmgate check` says whether all is well.
listen: {listen}
connectors: {{}}
"""
_FLOW_LOGGED = "flow: {then: log}  # With `approve`, a call that could leak private data waits for a person.\n"
_FLOW_LOGGED_JSON = '"flow": {"then": "log"}, '
_RAW_ONLY_IN_JSON = re.compile(r"[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


class NewConnector(Protocol):
    name: str
    settings: dict[str, Any]
    comment: str


def _tree(text: str) -> Any:
    """Parse the text into nodes, which know where in it they stand."""
    return YAML(typ="safe", pure=True).compose(text)


def _data(text: str) -> Any:
    return YAML(typ="safe", pure=True).load(text)


def _as_json(value: Any) -> str:
    """Write a value as JSON that YAML reads the same."""
    return _RAW_ONLY_IN_JSON.sub(lambda found: f"\\u{ord(found[0]):04x}", json.dumps(value, ensure_ascii=False))


def first_text(listen: str) -> str:
    return _FIRST.format(listen=json.dumps(listen))


def with_connectors(text: str, added: Sequence[NewConnector]) -> str:
    """Add connectors to the text. They go first in the section, so that no comment is parted from its lines."""
    if not added:
        return text
    if "\r" in text and "\n" not in text:  # YAML also takes a carriage return alone as a line's end.
        return with_connectors(text.replace("\r", "\n"), added).replace("\n", "\r")
    root = _tree(text)
    found = [(key, value) for key, value in root.value if key.value == "connectors"]
    if not found:
        raise SwarmgateError("Connectors can be added only to a file that has `connectors:` at its top level.")
    [(key, section)] = found
    if section.flow_style and (section.value or root.flow_style):
        at = text.index("{", section.start_mark.index) + 1
        pairs = _as_json({each.name: each.settings for each in added})[1:-1]
        return text[:at] + pairs + ", " * bool(section.value) + text[at:]
    if section.flow_style:
        text = text[: section.start_mark.index].rstrip(" ") + text[section.end_mark.index :]
    indent = section.value[0][0].start_mark.column if section.value else key.start_mark.column + 2
    if section.value:  # A name in YAML's explicit form stands after a question mark, and not at the indentation.
        before = text[section.value[0][0].start_mark.index - indent :][:indent]
        indent = len(before) - len(before.lstrip(" "))
    line, _, rest = text[key.end_mark.index :].partition("\n")
    blocks = textwrap.indent("\n".join(map(_block, added)), " " * indent) + "\n" * bool(section.value)
    return text[: key.end_mark.index] + line.removesuffix("\r") + with_line_ends_of(text, "\n" + blocks) + rest


def with_flow_logged(text: str) -> str:
    """Add `flow: {then: log}` above the connectors, and above their comment unless that heads the file."""
    if "\r" in text and "\n" not in text:
        return with_flow_logged(text.replace("\r", "\n")).replace("\n", "\r")
    root = _tree(text)
    key = next(key.start_mark for key, _ in root.value if key.value == "connectors")
    if root.flow_style:
        return text[: key.index] + _FLOW_LOGGED_JSON + text[key.index :]
    lines, at, indent = io.StringIO(text, newline="").readlines(), key.line, " " * key.column
    while at and lines[at - 1].startswith(indent + "#"):
        at -= 1
    at = at or key.line
    return "".join([*lines[:at], with_line_ends_of(text, indent + _FLOW_LOGGED), *lines[at:]])


def without_flow_logged(text: str) -> str:
    """Remove what `with_flow_logged` wrote, unless it has been edited."""
    text = re.sub(rf"(?<![^\r\n]) *{re.escape(_FLOW_LOGGED.rstrip())}(?:\r\n|\r|\n)", "", text, count=1)
    return re.sub(rf"""{re.escape(_FLOW_LOGGED_JSON)}(?=["']?connectors\b)""", "", text, count=1)


def has_section(text: str, name: str) -> bool:
    return any(key.value == name for key, _ in _tree(text).value)


def without_connector(text: str, name: str) -> str:
    """Remove a connector's lines. The comments around it stay, apart from the one that came with ready-made rules."""
    wanted = _data(text)
    sections = [value for key, value in _tree(text).value if key.value == "connectors"]
    keys = [key.value for key, _ in sections[0].value] if sections else []
    if name in keys:
        settings = wanted["connectors"][name]
        wanted["connectors"] = {key: value for key, value in wanted["connectors"].items() if key != name}
        if sections[0].flow_style:
            text = _without_pair(text, *sections[0].value[keys.index(name)])
        else:
            server = {key: settings[key] for key in ("command", "url") if key in settings}
            comment = with_recipe(server | {"args": [str(each) for each in settings.get("args") or ()]})[1]
            text = _without_lines(text, sections[0], keys.index(name), comment)
        with suppress(YAMLError):
            if _data(text) == wanted:
                return text
    raise SwarmgateError(f"connectors.{name} is shared by a YAML anchor or written in a rare way. Remove it yourself.")


def _without_pair(text: str, key: Any, value: Any) -> str:
    before, after = text[: key.start_mark.index], text[value.end_mark.index :]
    if comma := re.match(r"\s*,\s*", after):
        return before + after[comma.end() :]
    return before.rstrip()[:-1] + after if before.rstrip().endswith(",") else before + after


def _without_lines(text: str, section: Any, at: int, own_comment: str) -> str:
    lines = io.StringIO(text, newline="").readlines()
    key, is_last = section.value[at][0].start_mark, at + 1 == len(section.value)
    following = section.end_mark if is_last else section.value[at + 1][0].start_mark
    start, end = key.line, len(lines) if following.index == len(text) else following.line
    # A comment that is indented no further than the name belongs to what follows.
    while not lines[end - 1].strip() or re.match(rf"[ \t]{{0,{key.column}}}#", lines[end - 1]):
        end -= 1
    if own_comment and lines[start - 1].strip() == f"# {own_comment}":
        start -= 1
    if not is_last and not lines[end].strip() and (at == 0 or not lines[start - 1].strip()):
        end += 1
    before = "".join(lines[:start])
    if len(section.value) == 1:
        before = re.sub(r"""(?<![^\r\n])( *["']?connectors["']? *:)""", r"\1 {}", before, count=1)
    return before + "".join(lines[end:])


def with_login(text: str, connector: str) -> str:
    """Add `oauth: login` to a connector, ahead of its other settings."""
    if "\r" in text and "\n" not in text:
        return with_login(text.replace("\r", "\n"), connector).replace("\n", "\r")
    node = _tree(text)
    for step in ("connectors", connector):
        node = next((value for key, value in node.value if key.value == step), None)
        if node is None or node.anchor:  # What is written under an anchor counts in other places too.
            raise SwarmgateError(f"connectors.{connector} is shared by a YAML anchor. Give it `oauth: login` yourself.")
    if any(key.value == "oauth" for key, _ in node.value):
        raise SwarmgateError(f"connectors.{connector}.oauth is empty. Set it to `login`, or remove it.")
    first = node.value[0][0].start_mark
    after = ", " if node.flow_style else with_line_ends_of(text, "\n") + " " * first.column
    # A file that is written in JSON stays JSON.
    setting = '"oauth": "login"' if text[first.index] == '"' else "oauth: login"
    return text[: first.index] + setting + after + text[first.index :]


class SandboxEdits:
    """Gives connectors a `sandbox`, and sets variables in their `env`. Everything else must mean what it did.

    Each connector's own lines are edited and checked as a small document. So the whole file is parsed only at the start
    and at the end, however many connectors change.
    """

    def __init__(self, text: str) -> None:
        self._ends_lines_in_cr = "\r" in text and "\n" not in text
        self._text = text.replace("\r", "\n") if self._ends_lines_in_cr else text
        self._line_end = with_line_ends_of(text, "\n")
        self._wanted, root = _data(self._text), _tree(self._text)
        self._wanted["connectors"] = dict(self._wanted["connectors"])
        self._nodes = _members(_members(root)["connectors"]) if "connectors" in _members(root) else {}
        self._shared = _used_twice(root)
        self._kept: list[tuple[int, int, str]] = []

    @contextmanager
    def adding(self, connector: str, sandbox: dict[str, Any], env: dict[str, str]) -> Iterator[None]:
        """Raise `SwarmgateError` at once if the edit cannot be made. It is kept unless the block raises."""
        try:
            settings = _confined(self._wanted["connectors"][connector], sandbox, env)
            edit = self._edit(connector, sandbox, env)
        except (YAMLError, LookupError):
            edit = None
        if edit is None:
            raise SwarmgateError("it is shared by a YAML anchor or written in a rare way; write its sandbox yourself")
        yield
        self._kept.append(edit)
        self._wanted["connectors"][connector] = settings

    def _edit(self, connector: str, sandbox: dict[str, Any], env: dict[str, str]) -> tuple[int, int, str] | None:
        """Return where the connector's settings start and end, and their new text."""
        touched = [node := self._nodes[connector]]
        if env and ("env" in _members(node) or self._wanted["connectors"][connector].get("env")):
            touched.append(variables := _members(node)["env"])
            touched += (each for name, each in _members(variables).items() if name in env)
        if not self._shared.isdisjoint(touched):
            return None
        start, end = (node if node.flow_style else node.value[0][0]).start_mark, node.end_mark.index
        own, indent = self._text[start.index : end], " " * max(start.column, 1)
        head = f"aliases: [{_stand_ins(indent + own)}]{self._line_end}own:{self._line_end}{indent}"
        wanted = _data(text := head + own)
        has_env = bool(wanted["own"].get("env"))
        wanted["own"] = _confined(wanted["own"], sandbox, env)
        text = _with_setting(text, ["own"], "sandbox", sandbox)
        if env and not has_env:
            text = _with_setting(text, ["own"], "env", env)
        else:
            for name, value in env.items():
                text = _with_setting(text, ["own", "env"], name, value)
        return (start.index, end, text[len(head) :]) if text.startswith(head) and _data(text) == wanted else None

    def text(self) -> str:
        """Return the text with the edits that were kept."""
        parts: list[str] = []
        done = 0
        for start, end, new in sorted(self._kept):
            parts += self._text[done:start], new
            done = end
        text = "".join(parts) + self._text[done:]
        with suppress(YAMLError):
            if not self._kept or _data(text) == self._wanted:
                return text.replace("\n", "\r") if self._ends_lines_in_cr else text
        raise SwarmgateError("The file is written in a rare way, so it was left alone. Write its sandboxes yourself.")


def _confined(settings: dict[str, Any], sandbox: dict[str, Any], env: dict[str, str]) -> dict[str, Any]:
    return settings | {"sandbox": sandbox} | ({"env": (settings.get("env") or {}) | env} if env else {})


def _members(node: Any) -> dict[str, Any]:
    return {key.value: value for key, value in node.value} if isinstance(node, MappingNode) else {}


def _used_twice(root: Any) -> set[Any]:
    """Return the nodes that an alias names, where an edit would count in another place too."""
    seen, shared, waiting = set(), set(), [root]
    while waiting:
        if (node := waiting.pop()) in seen:
            shared.add(node)
            continue
        seen.add(node)
        if isinstance(node, MappingNode):
            waiting += chain.from_iterable(node.value)
        elif isinstance(node, SequenceNode):
            waiting += node.value
    return shared


def _stand_ins(part: str) -> str:
    """Define the anchors that a part of a file takes from elsewhere, so that the part can be parsed alone."""
    events = list(YAML(typ="safe", pure=True).parse(part))
    aliases = {each.anchor for each in events if isinstance(each, AliasEvent)}
    defined = {each.anchor for each in events if isinstance(each, ScalarEvent | CollectionStartEvent)}
    return ", ".join(f"&{name} {{elsewhere: 1}}" for name in aliases - defined)


def _with_setting(text: str, path: Sequence[str], name: str, value: Any) -> str:
    """Set one key of the mapping at `path`. A new one follows the command line if it can, and otherwise goes first."""
    node = _tree(text)
    for step in path:
        node = {key.value: each for key, each in node.value}[step]
    settings, first = {key.value: each for key, each in node.value}, node.value[0][0].start_mark
    is_json = node.flow_style and text[first.index] == '"'  # A file that is written in JSON stays JSON.
    written = _as_json(value)
    if isinstance(value, dict) and not is_json:
        written = re.sub(r'(^\{|(?<=["\]]), )"(\w+)": ', r"\1\2: ", written)
    if name in settings:
        return text[: settings[name].start_mark.index] + written + text[settings[name].end_mark.index :]
    setting = f'"{name}": {written}' if is_json else f"{name}: {written}"
    if node.flow_style:
        return f"{text[: first.index]}{setting}, {text[first.index :]}"
    new_line = with_line_ends_of(text, "\n") + " " * first.column
    if not (last := settings.get("args") or settings.get("command")):
        return f"{text[: first.index]}{setting}{new_line}{text[first.index :]}"
    end: int = (last.value[-1] if getattr(last, "flow_style", None) is False else last).end_mark.index
    end = len(text[:end].rstrip())  # A block of text, as after `>-`, ends only at the start of the next line.
    end += len(re.split(r"[\r\n]", text[end:], maxsplit=1)[0])
    return f"{text[:end]}{new_line}{setting}{text[end:]}"


def _block(outcome: NewConnector) -> str:
    yaml, written = YAML(), io.StringIO()
    yaml.width = 1_000_000
    yaml.dump(_styled({outcome.name: outcome.settings}, 0), written)
    return (f"# {outcome.comment}\n" if outcome.comment else "") + written.getvalue()


def _styled(value: Any, depth: int) -> Any:
    """Mark the settings so that each list, and each tool's rule, is written on one line."""
    styled: CommentedMap | CommentedSeq
    if isinstance(value, dict):
        styled = CommentedMap({_styled(key, 0): _styled(each, depth + 1) for key, each in value.items()})
    elif isinstance(value, list):
        styled = CommentedSeq(_styled(each, depth + 1) for each in value)
    elif isinstance(value, str) and not value.replace("-", "").replace("_", "").isalnum():
        return DoubleQuotedScalarString(value)
    else:
        return value
    if isinstance(value, list) or depth > 2:
        styled.fa.set_flow_style()
    return styled
