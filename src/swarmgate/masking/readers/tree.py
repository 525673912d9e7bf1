"""Reports the named values in a tree.

The readers of JSON, Python literals, YAML and markup each parse a text into `Node`s. This module first gives the nodes
the names that they have only by convention, such as the `value` beside a `name`.
"""

import re
from collections.abc import Iterator

from swarmgate.masking.readers.columns import name_cells
from swarmgate.masking.readers.grid import NAME_WORDS, VALUE_WORDS, heads_a_column, last_word
from swarmgate.masking.readers.nodes import Node
from swarmgate.masking.readers.text import NamedValue, Place, Text

_CHANGE = re.compile(r"old|new|before|after|(?:from|to)String")  # A log of changes has two values for each name.
_DEEPEST = 16  # A value keeps this many of the names that lead to it.
_LARGEST_PAIR = 32  # An object with more members than this is no pair of a name and a value.


def named_values(text: Text, root: Node) -> Iterator[NamedValue]:
    containers = [root]
    for container in containers:
        containers += [child for child in container.children if child.children]
    name_cells(text, sorted(containers, key=lambda node: node.start))
    for container in containers:
        _name_by_convention(text, container)
    stack: list[tuple[Node, tuple[str, ...], bool]] = [(root, (), False)]
    while stack:
        parent, names, is_held = stack.pop()
        for node in parent.children:
            is_named = bool(node.name and text.is_name(node.name))
            if not (is_named or is_held or node.children):
                continue
            path = names if node.name is None else (*names[1 - _DEEPEST :], node.name)
            if node.children:
                stack.append((node, path, is_named or is_held))
                if is_named and not node.value:
                    yield NamedValue(path, node.start, node.end, "", is_bare_json=node.is_bare_json, is_container=True)
            if node.value and (node.is_reported if is_named else is_held):
                yield value_of(text, node, path)


def value_of(text: Text, node: Node, names: tuple[str, ...]) -> NamedValue:
    place, is_item = node.place or text.place_at(node.start), node.name is None
    return NamedValue(names, node.start, node.end, node.value, place, node.is_delimited, node.is_bare_json, is_item)


def _name_by_convention(text: Text, container: Node) -> None:
    """Look for a child whose value is a private name, and give that name to the value that it goes with."""
    kinds, has_named_items = set(), False
    for index, child in enumerate(container.children):
        if len(child.value) < 3 or not text.mentions_a_name(child.start, child.end) or not text.is_name(child.value):
            continue
        if child.name is None:
            _name_next_item(text, container, index)
            has_named_items = True
        elif child.name == "kind" and child.value in ("Secret", "SecretList"):
            kinds.add(child.value)
        elif last_word(child.name) in NAME_WORDS and len(container.children) <= _LARGEST_PAIR:
            _name_value_member(container, child)
    if has_named_items:
        _name_every_second_item(text, container)
    # Everything in the data of a Kubernetes Secret is secret, whatever its key.
    for secret in [container] if "Secret" in kinds else _held_by(container, "items") if kinds else ():
        for entry in _held_by(secret, "data", "stringData"):
            entry.rename("secret", Place.DATA)


def _held_by(container: Node, *names: str) -> list[Node]:
    return [held for each in container.children if each.name in names for held in each.children]


def _name_next_item(text: Text, container: Node, index: int) -> None:
    """A flag names the argument after it, and the first of two items may name the second."""
    label, *following = container.children[index : index + 2]
    if not following or (value := following[0]).name is not None:
        return
    if label.value.startswith("--"):
        if not value.value.startswith("-"):
            value.rename(label.value)
    elif index == 0 and len(container.children) == 2 and label.is_delimited:
        is_set = text.source.endswith((".put(", ".set(", ".setProperty("), 0, label.start - 1)
        is_a_pair = is_set or label.value.isupper() or (container.name is None and not text.is_code(label.start))
        is_another_name = heads_a_column(value.value, text.is_name) or (value.value.isupper() and "_" in value.value)
        value.rename(label.value, None if is_a_pair and not is_another_name else Place.NEARBY)


def _name_every_second_item(text: Text, container: Node) -> None:
    """Redis gives a hash as one list of names and values in turn. A list of columns looks much the same."""
    labels, items = container.children[::2], container.children[1::2]
    is_hash = len(labels) == len(items) > 1 and all(each.is_delimited and each.value.isidentifier() for each in labels)
    if is_hash and text.source.startswith("[", container.start) and not text.is_code(container.start):
        for label, item in zip(labels, items, strict=True):
            if label.name is None and item.name is None and text.is_name(label.value):
                item.rename(label.value, Place.NEARBY)


def _name_value_member(container: Node, label: Node) -> None:
    """An option of a menu, whose value only repeats its label, is no such pair."""
    if [each.name for each in container.children].count(label.name) == 1:
        for each in container.children:
            is_value = each.name and (last_word(each.name) in VALUE_WORDS or _CHANGE.fullmatch(each.name))
            if is_value and each.value.lower() != label.value.lower():
                each.rename(label.value, Place.DATA)
