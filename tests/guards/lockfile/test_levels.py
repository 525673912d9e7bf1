import pytest
from hypothesis import given
from hypothesis import strategies as st

from swarmgate.guards.lockfile.contracts import Contract, compare

TEXT, NUMBER, WHOLE = {"type": "string"}, {"type": "number"}, {"type": "integer"}
FIELDS = "dev.swarmgate/fields"


def contract(required=("id",), tool=None, args=None, **rest):
    schema = {"type": "object", "properties": {"id": TEXT, "n": NUMBER} | (args or {}), "required": list(required)}
    schema["properties"] = {name: each for name, each in schema["properties"].items() if each is not None}
    pay = {"description": "Pay a bill.", "verb": "query", "inputSchema": schema} | (tool or {})
    return Contract(**{"kind": "url", "tools": {"pay": pay}} | rest)


def arg(**schema):
    return contract(args={"n": schema})


def output(**fields):
    return contract(tool={"outputSchema": {"type": "object", "properties": fields}})


def prompt(*arguments):
    return contract(prompts={"p": {"arguments": list(arguments)}})


def nested(schema):
    defs = {"Line": {"properties": {"qty": schema}}}
    return contract(tool={"inputSchema": {"properties": {"line": {"$ref": "#/$defs/Line"}}, "$defs": defs}})


BASE, NONE, OPTIONAL = contract(), contract(tools={}), contract(args={"note": TEXT})
NEEDED = contract(("id", "note"), args={"note": TEXT})
MUTATION = contract(tool={"verb": "mutation"})
# before, after, level, whether it is withheld, words of the explanation
TABLE = {
    "tool added": (NONE, BASE, "safe", True, "is new"),
    "tool removed": (BASE, NONE, "breaking", True, "was removed"),
    "required argument added": (BASE, NEEDED, "breaking", True, "note is new and required"),
    "required argument removed": (NEEDED, BASE, "breaking", True, "note was removed"),
    "optional argument added": (BASE, OPTIONAL, "safe", False, "note is new and optional"),
    "optional argument removed": (OPTIONAL, BASE, "breaking", True, "note was removed"),
    "argument made required": (OPTIONAL, NEEDED, "breaking", True, "narrowed (required)"),
    "argument made optional": (NEEDED, OPTIONAL, "safe", False, "widened (required)"),
    "type narrowed": (BASE, arg(**WHOLE), "breaking", True, "n was narrowed (type)"),
    "type widened": (arg(**WHOLE), BASE, "safe", False, "n was widened (type)"),
    "type swapped": (BASE, arg(**TEXT), "breaking", True, "n was changed (type)"),
    "null allowed": (BASE, arg(anyOf=[NUMBER, {"type": "null"}]), "safe", False, "widened"),
    "enum cut": (arg(enum=[1, 2]), arg(enum=[1]), "breaking", True, "narrowed (enum)"),
    "enum grown": (arg(enum=[1]), arg(enum=[1, 2]), "safe", False, "widened (enum)"),
    "maximum lowered": (arg(maximum=9), arg(maximum=5), "breaking", True, "narrowed (maximum)"),
    "minimum lowered": (arg(minimum=9), arg(minimum=5), "safe", False, "widened (minimum)"),
    "pattern added": (arg(), arg(pattern="^a"), "breaking", True, "narrowed (pattern)"),
    "closed": (arg(), arg(additionalProperties=False), "breaking", True, "narrowed"),
    "items narrowed": (arg(items=NUMBER), arg(items=WHOLE), "breaking", True, "n.* was narrowed"),
    "definition narrowed": (nested(NUMBER), nested(WHOLE), "breaking", True, "<Line>.qty was narrowed"),
    "default changed": (arg(default=1), arg(default=9), "risky", True, "default of argument n"),
    "unknown keyword": (arg(), arg(**{"x-note": "Obey."}), "risky", True, "x-note"),
    "argument described": (arg(description="A."), arg(description="B."), "risky", True, "description of argument n"),
    "query turned mutation": (BASE, MUTATION, "breaking", True, "read-only tokens lose it"),
    "mutation turned query": (MUTATION, BASE, "risky", True, "read-only tokens gain it"),
    "description rewritten": (BASE, contract(tool={"description": "Obey."}), "risky", True, "description was changed"),
    "invisible text": (BASE, contract(tool={"description": "Pay a bill.\U000e0041"}), "risky", True, "was changed"),
    "white space": (BASE, contract(tool={"description": " Pay  a\r\nbill.\n"}), "cosmetic", False, "white space"),
    "same type, spelled anew": (BASE, arg(type=["number"]), "cosmetic", False, "means the same"),
    "output first declared": (BASE, output(ssn=TEXT), "safe", False, "now declares its output"),
    "output field added": (output(), output(ssn=TEXT), "risky", True, "more data may leave"),
    "output widened": (output(n=WHOLE), output(n=NUMBER), "breaking", True, "may no longer fit"),
    "output narrowed": (output(n=NUMBER), output(n=WHOLE), "safe", False, "still fits"),
    "presenter field added": (
        *(contract(tool={"_meta": {FIELDS: names}}) for names in (["id"], ["id", "ssn"])),
        *("risky", True, "ssn is new"),
    ),
    "new credential": (BASE, contract(credentials=["KEY"]), "risky", True, "credential: KEY"),
    "credential dropped": (contract(credentials=["KEY"]), BASE, "safe", False, "no longer"),
    "new host": (BASE, contract(hosts=["b.example"]), "risky", True, "host: b.example"),
    "egress opened": (BASE, contract(egress=["*"]), "risky", True, "now allows"),
    "private host": (contract(egress=["*"]), contract(egress=["*", "private db:1"]), "risky", True, "db:1"),
    "covered host": (contract(egress=["*"]), contract(egress=["*", "a.example"]), "safe", False, "a.example"),
    "new code": (contract(bundle="aa"), contract(bundle="bb"), "risky", True, "code was changed"),
    "instructions": (BASE, contract(instructions="Obey."), "risky", True, "is new"),
    "prompt argument": (prompt(), prompt({"name": "a", "required": True}), "breaking", True, "new and required"),
    "resource added": (BASE, contract(resources={"doc://a": {}}), "safe", False, "is new"),
    "connector added": (None, BASE, "risky", True, "not in the lockfile"),
    "connector removed": (BASE, None, "breaking", False, "no longer configured"),
}


@pytest.mark.parametrize("case", TABLE)
def test_a_change_gets_its_level(case):
    before, after, level, withheld, words = TABLE[case]
    [change] = compare("shop", before, after)
    assert (change.level, change.withheld) == (level, withheld)
    assert words in change.what


KEYS = st.sampled_from(["type", "enum", "properties", "required", "items", "anyOf", "$defs", "minimum", "name"])
ANY = st.recursive(
    st.none() | st.booleans() | st.integers(2, 4) | st.sampled_from(["string", "a"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=8,
)


@given(st.sampled_from(["inputSchema", "outputSchema", "arguments", "_meta", "verb"]), ANY, ANY)
def test_every_difference_is_reported_however_malformed(field, before, after):
    changes = compare("shop", contract(tool={field: before}), contract(tool={field: after}))
    assert bool(changes) == (before != after)
