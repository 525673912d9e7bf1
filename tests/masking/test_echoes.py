"""A restored value is hidden however a tool repeats it, and JSON stays valid."""

import json
from base64 import b64decode, b64encode

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from swarmgate.config.policy import Mask
from swarmgate.masking import Masker
from swarmgate.masking.echoes import Concealing

M = "[REDACTED:bank_account:k3f7x2ab]"


def concealing(value="12345678"):
    return Concealing(Masker(Mask(mode="off")), {value: M})


@pytest.mark.parametrize(
    ("value", "text", "shown"),
    [
        ("12345678", '{"to": 12345678}', '{"to": "M"}'),
        ("12345678", '{\n  "to": [\n    12345678\n  ]\n}', '{\n  "to": [\n    "M"\n  ]\n}'),
        ("12345678", "[12345678.0, -12345678, 99123456780, 7]", '["M.0", "-M", "99M0", 7]'),
        ("12345678", "[1.2345678E7, 1.2345678e+07]", '["M", "M"]'),
        ("0012345678", '{"to": 12345678}', '{"to": "M"}'),
        ("12345678", r'{"body": "{\"to\": 12345678}"}', r'{"body": "{\"to\": \"M\"}"}'),
        ("12345678", '{"12345678": 1, "x": "to: 12345678, thanks"}', '{"M": 1, "x": "to: M, thanks"}'),
        ("0012345678", '{"12345678": 1, "0012345678": 2}', '{"M": 1, "M #2": 2}'),
        ("12345678", 'A 5" slip:\n```\n{"to":12345678}\n```', 'A 5" slip:\n```\n{"to":"M"}\n```'),
        ("12345678", '{"ok": true, "to": 12345678', '{"ok": true, "to": "M"'),
        ("12345678", '{"note": "paid to 12345678 on', '{"note": "paid to M on'),
        ("12345678", "Paid to: 12345678, thanks.\n1,12345678,2", "Paid to: M, thanks.\n1,M,2"),
        ("12345678", r'Saved "C:\x\12345678.txt"', r'Saved "C:\x\M.txt"'),
        ("2014", r'Got {"a": "\u2014", "b": 2014}', r'Got {"a": "\u2014", "b": "M"}'),
        ("null", '{"a": null, "b": "null"}', '{"a": null, "b": "M"}'),
        ("Büro/7", r'["{\"a\": \"B\\u00fcro\\/7\"}"]', r'["{\"a\": \"M\"}"]'),
        ('ab "cd" e', 'To ab "cd" e.', "To M."),
        ("555 01 23", "/call?to=555+01+23 \ud800", "/call?to=M \ud800"),
    ],
)
def test_an_echo_is_replaced(value, text, shown):
    assert concealing(value).text(text, {}) == shown.replace("M", M)


def test_what_holds_no_echo_is_the_same_object():
    data = {"to": 1234567, "note": f'a "quoted" {M}'}
    assert concealing("k3f7x2ab").data(data, {}) is data


def test_every_method_of_the_masker_is_wrapped():
    built_on_the_others = {"message", "arguments", "credentials_in_arguments"}
    assert {name for name in vars(Masker) if not name.startswith("_")} - vars(Concealing).keys() == built_on_the_others


def test_an_encoded_file_is_masked_beside_a_restored_value():
    file = b64encode(b"For 12345678 only.\npassword=hunter2\n").decode()
    shown = Concealing(Masker(Mask()), {"12345678": M}).arguments({"to": "12345678", "file": file})
    assert (shown["to"], b64decode(shown["file"]).decode()) == (M, f"For {M} only.\npassword=[REDACTED:password]\n")


echoes = st.sampled_from([12345678, -12345678, 12345678.0, 912345678, 0.12345678, "12345678", 'to "12345678"\\'])
documents = st.recursive(
    echoes | st.none() | st.integers(0, 99) | st.text('ab"\\é[]{}:,\n', max_size=6),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["a", "12345678", "no. 12345678"]), inner, max_size=3)
        | st.lists(inner, max_size=2).map(lambda items: json.dumps(["nested", *items]))
    ),
    max_leaves=8,
)


def outline(value):
    """The shape of a value, with that of the JSON in its strings. It raises if such JSON is broken."""
    if isinstance(value, str) and value.startswith('["nested"'):
        return outline(json.loads(value))
    if isinstance(value, dict | list):
        return [outline(item) for item in (value.values() if isinstance(value, dict) else value)]
    return None


@settings(max_examples=150)
@given(documents, st.sampled_from([None, 2]))
def test_json_keeps_its_shape_at_every_depth(document, indent):
    text = concealing().text(json.dumps([document], indent=indent), {})
    data = concealing().data([document], {})
    assert "12345678" not in text + json.dumps(data)
    assert outline(json.loads(text)) == outline(data) == outline([document])
