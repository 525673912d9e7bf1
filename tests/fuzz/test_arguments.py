"""A server's schemas and an agent's arguments, with the `jsonschema` library as the independent judge."""

import json

from jsonschema import Draft202012Validator

from swarmgate.catalogue.arguments.check import ArgumentCheck
from swarmgate.catalogue.arguments.reading import Judged, Unreadable, read_arguments, read_fixed
from swarmgate.catalogue.listed_schema import listed_schema
from swarmgate.guards.own_files.arguments import paths_in
from swarmgate.protocol.notices import NOTICE, allow_notice
from tests.fuzz.chance import chances, damaged, damaged_value

TYPES = ["string", "integer", "number", "boolean", "null"]
VALUES = ["x", "5", " true", "[1]", '{"a": "2"}', "1e2", "0.1", 5, 0.5, True, None]


def any_schema(chance, depth, kinds=("plain", "plain", "array", "object", "union", "reference")):
    match chance.choice(kinds) if depth else "plain":
        case "array":
            return {"type": "array", "items": any_schema(chance, depth - 1)}
        case "object":
            names = chance.sample("abc", chance.randint(1, 3))
            # An argument is read by its declared type, so no branch here leaves a name's type unsaid.
            others = chance.choice([False, {"type": "string"}]) if "plain" in kinds else False
            more = {"additionalProperties": others, "required": names[: chance.randint(0, 1)]}
            return {"type": "object", "properties": {name: any_schema(chance, depth - 1) for name in names}} | more
        case "union":
            return {chance.choice(["anyOf", "oneOf", "allOf"]): [any_schema(chance, depth - 1, kinds) for _ in "ab"]}
        case "reference":
            return {"$ref": "#/$defs/part"}
    return chance.choice([{"type": chance.choice(TYPES)}, {"type": chance.sample(TYPES, 2)}, {"enum": [5, "x"]}])


def tool_schema(chance):
    part = any_schema(chance, 1, ["object"])
    return any_schema(chance, 3, ["object", "object", "union"]) | {"$defs": {"part": part}}


def any_arguments(chance, depth=2):
    def value():
        inner = [any_arguments(chance, depth - 1), [chance.choice(VALUES)]] if depth else []
        return chance.choice([chance.choice(VALUES), chance.choice(VALUES), *inner])

    return {name: value() for name in chance.sample("abc", chance.randint(0, 2))}


def stands_for(given, read):
    """Whether `read` differs from `given` only where a text was JSON for it."""
    if isinstance(given, str) and not isinstance(read, str):
        return stands_for(json.loads(given.strip() if "{" in given or "[" in given else given.strip().lower()), read)
    if isinstance(given, dict):
        return list(given) == list(read) and all(stands_for(given[name], read[name]) for name in given)
    if isinstance(given, list):
        return len(given) == len(read) and all(map(stands_for, given, read))
    return given == read or float(read) == given


def test_conversion_leaves_fitting_arguments_alone_and_reads_a_text_only_as_its_json():
    converted = 0
    for chance in chances(1000):
        schema, given = tool_schema(chance), any_arguments(chance)
        given |= (
            {"c": damaged(chance, chance.choice(VALUES[:7]), ["e", "-", "9" * 30])} if chance.random() < 0.3 else {}
        )
        before = json.dumps(given)
        read = read_arguments(schema, given, False, 20)
        assert json.dumps(given) == before and stands_for(given, read), (schema, given)
        assert read is given or not Draft202012Validator(schema).is_valid(given), (schema, given)
        assert read_arguments(schema, read, False, 20) is read, (schema, given)
        converted += read is not given
    assert converted > 30


def test_the_listed_schema_and_the_check_accept_what_the_servers_schema_does():
    fitting = 0
    for chance in chances(500):
        schema, given, hidden = tool_schema(chance), any_arguments(chance), chance.sample("abc", chance.randint(0, 1))
        fits = Draft202012Validator(schema).is_valid(given)
        assert (not ArgumentCheck(schema).problems(given)) is fits, (schema, given)
        listed, _ = listed_schema(schema, hidden)
        assert not {"anyOf", "oneOf", "allOf"} & set(listed) and not set(hidden) & set(listed["properties"])
        if fits:
            shown = {name: value for name, value in given.items() if name not in hidden}
            assert Draft202012Validator(listed).is_valid(shown), (schema, given)
            assert Draft202012Validator(allow_notice(schema)).is_valid(given | {NOTICE: "a"}), (schema, given)
            fitting += 1
    assert fitting > 50


def test_a_damaged_schema_is_listed_and_read_with_and_is_left_as_it_was():
    for chance in chances(400):
        schema, given = damaged_value(chance, tool_schema(chance)), any_arguments(chance)
        before = json.dumps(schema)
        assert "a" not in listed_schema(schema, ["a"])[0]["properties"]
        assert isinstance(allow_notice(schema), dict) and read_fixed(schema, given, 20).keys() == given.keys()
        assert all(isinstance(each, str) for each in ArgumentCheck(schema).problems(given))
        try:
            assert stands_for(given, read_arguments(schema, given, True, 20, Judged(None, frozenset("a"))))
        except Unreadable as error:
            assert "could also be read as JSON" in str(error)
        assert json.dumps(schema) == before


def test_a_text_stays_a_text_where_another_branch_takes_it_as_an_additional_property():
    either = [{"properties": {"code": {"type": "integer"}}}, {"additionalProperties": {"type": "string"}}]
    assert read_arguments({"anyOf": either}, {"code": "5"}, False, 20) == {"code": "5"}
    assert read_arguments({"anyOf": either[:1]}, {"code": "5"}, False, 20) == {"code": 5}


def test_a_path_is_found_however_deep_the_arguments_hold_it():
    for chance in chances(500):
        path = "/" + damaged(chance, "a/swarmgate.yaml")
        value = chance.choice([path, json.dumps([path]), {path: 1}])
        for _ in range(chance.randint(0, 3)):
            value = chance.choice([[any_arguments(chance), value], {damaged(chance, "item"): value}])
        arguments = any_arguments(chance) | {chance.choice(["filePath", "source_files", "DIR"]): value}
        assert path in [each.value for each in paths_in("run", arguments)], arguments
