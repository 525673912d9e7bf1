"""Reads JSON, and the literals of Python, JavaScript and their kin, with tuples, dates and keyword arguments.

The text may be broken or cut short, so it is never required to parse. A member with a simple value is read on the spot.
Only a name that stands as an item or a value, such as a column's, needs the tree of the whole text.
"""

import re
from collections.abc import Iterator

from swarmgate.masking.embedded import STRING, Container, Embedded, string_at
from swarmgate.masking.markers import MARKER
from swarmgate.masking.names import LONGEST_NAME
from swarmgate.masking.readers.nodes import Node
from swarmgate.masking.readers.text import NamedValue, Place, Text
from swarmgate.masking.readers.tree import named_values, value_of

_PREFIX = r"(?:[bfru]{1,2}(?=[\"']))?"
_WORD = r"""[^\s\[\](){},:=;"']++(?:(?<=\d)[ :]\d[^\s\[\](){},:=;"']*+)*+"""
_TOKEN = re.compile(
    rf"(?:{_PREFIX}(?P<string>{STRING})|(?P<word>{MARKER.pattern}|{_WORD})(?P<call>[(\[])?)"
    r"(?P<key>(?(call)(?!)|\s{0,64}+(?::(?!:)|=>|=(?!=))))?|(?P<open>[\[({])|(?P<close>[\])}])|(?P<comma>[,;])"
)
_AFTER_KEY = re.compile(
    r"""
    ["'] (?: \s*+(?::(?!:)|=>) | \]?[ ]*+=(?![=>])
           | \]=>\s*+(?:\w++\(\d++\))?                                    # PHP's `var_dump`.
           | [\])][ ]*+(?:\|\||\?\?|or)(?=[ ]*+["'])                      # The default of a variable.
           | [ ]\{[^{}]{0,512}?\bdefault[ ]*+=                            # A variable in Terraform.
         ) \s*+
    """,
    re.VERBOSE,
)
# These show a value after its name with nothing to say that the two belong together.
_FORM_PART = re.compile(r'"\r?\n(?:Content-[^\n]*+\n)?\r?\n([^\r\n]++)(?=\r?\n--|\s*+\Z)')
_NEXT_REPLY = re.compile(r'"\r?\n[ ]*+\d*?[02468]\) "((?:[^"\\\n]|\\.)*+)')  # `redis-cli` numbers a hash's values so.
_NOT_A_KEY = re.compile(r"(?:\? |[=!]= |\b(?:case|in|else|is) )[bfru]?\Z")  # As in `shown ? "text" : "password"`.
_IN_A_LIST = re.compile(r"""["']\s*+[,\])}]""")
_JSON_WORD = re.compile(r"[-+.\d][\d.eE+ -]*|true|false|null")
_NEAR = 256  # In code, the brackets around a name are looked for within this many characters.
_LONGEST_CALL = 80  # A call such as `datetime.date(1980, 2, 3)` is also a value, if it is no longer than this.


def read(text: Text) -> Iterator[NamedValue]:
    source, members, items, needs_tree = text.source, [], [], False
    for label in text.labels:
        if label.container is not Container.STRING:
            continue
        if after := _AFTER_KEY.match(source, label.end):
            if text.is_json or not _NOT_A_KEY.search(source, max(label.start - 8, 0), label.start - 1):
                members.append((label.text, after.end(), source[label.end] == '"'))
                needs_tree = needs_tree or text.needs_parents(label.text)
        elif label.end == len(source) or _IN_A_LIST.match(source, label.end):
            items.append(label.start)
        elif (part := _FORM_PART.match(source, label.end)) and source.endswith(' name="', 0, label.start):
            yield NamedValue((label.text,), *part.span(1), part[1], is_delimited=True)
        elif (reply := _NEXT_REPLY.match(source, label.end)) and ":" not in label.text:
            yield NamedValue((label.text,), *reply.span(1), reply[1], is_delimited=True)
    if needs_tree or not all(map(text.is_code, items)):
        yield from named_values(text, parse(source, 0, len(source)))
    else:  # Code holds pairs and commands, but seldom a table, so the surroundings of each name are enough.
        done = 0
        for at in items:
            start = max(source.rfind(bracket, max(at - _NEAR, done), at) for bracket in "([{")
            if start >= 0:
                root = parse(source, start, at + _NEAR, is_one_value=True)
                done = root.end
                yield from named_values(text, root)
    done = 0
    for name, start, is_json in members:
        if start >= done and not (needs_tree and text.needs_parents(name)):
            root = value_at(source, start, name, is_json)
            done = root.end
            for node in root.children:
                yield from named_values(text, root) if node.children else [value_of(text, node, (name,))]


def value_at(source: str, start: int, name: str, is_json: bool) -> Node:
    """A root that holds the one value which starts at `start`, under its name."""
    if not _TOKEN.match(source, start):
        return Node(None, start, start)
    return parse(source, start, len(source), is_one_value=True, name=name, is_json=is_json)


def parse(
    source: str, start: int, end: int, is_one_value: bool = False, name: str | None = None, is_json: bool = False
) -> Node:
    """Brackets that are never closed end with the text. `is_json` says that the last string had double quotes."""
    root = Node(None, start, min(end, len(source)))
    siblings = root.children
    open_nodes, has_quoted_name, follows_a_value = [root], True, False
    for token in _TOKEN.finditer(source, start, end):
        group, is_key = token.lastgroup, token["key"] and (len(open_nodes) > 1 or not is_one_value)
        if group == "comma":
            name, follows_a_value = None, False
        elif group == "close":
            name, follows_a_value = None, False
            if len(open_nodes) > 1:
                _close(source, open_nodes.pop(), token.end())
                siblings = open_nodes[-1].children
        elif group == "open" or token["call"]:
            node = Node(name, token.start(), root.end, is_bare_json=is_json and group == "open")
            if token["call"]:
                node.value, node.place = token["word"], Place.CODE
            siblings.append(node)
            open_nodes.append(node)
            siblings = node.children
            name, follows_a_value = None, False
        elif token["string"]:
            string = string_at(source, *token.span("string"))
            is_json = source[string.start - 1] == '"'
            if is_key:
                name, has_quoted_name, follows_a_value = string.text[-LONGEST_NAME:], True, False
            else:
                siblings.append(_string(source, name, string, is_closed=string.end < token.end("string")))
                siblings[-1].is_reported = has_quoted_name or name is None
                name, follows_a_value = None, True
        elif is_key:
            name, has_quoted_name, follows_a_value = token["word"][-LONGEST_NAME:], False, False
        elif not follows_a_value:  # Otherwise it is one more word of a sentence.
            node = Node(name, *token.span("word"), token["word"], is_reported=has_quoted_name or name is None)
            if _JSON_WORD.fullmatch(node.value):
                node.is_bare_json = is_json
            elif is_json or name is not None:
                node.place = Place.CODE
            siblings.append(node)
            name, follows_a_value = None, True
        if is_one_value and len(open_nodes) == 1:
            root.end = token.end()
            break
    for node in open_nodes[1:]:
        _close(source, node, root.end)
    return root


def _string(source: str, name: str | None, string: Embedded, is_closed: bool) -> Node:
    if is_closed or (end := source.find("\n", string.start, string.end)) < 0:
        return Node(name, string.start, string.end, string.text, is_delimited=True)
    line = source[string.start : end].removesuffix("\r")
    return Node(name, string.start, string.start + len(line), line, is_delimited=True)


def _close(source: str, node: Node, end: int) -> None:
    node.end = end
    if node.value:  # This is a call, whose positional arguments are not the value of the name that it stands under.
        arguments = Node("", node.start, end, children=node.children)
        is_record = bool(node.children) and all(each.name for each in node.children)
        node.value = source[node.start : end] if end - node.start <= _LONGEST_CALL else ""
        node.children = node.children if is_record else [arguments]
