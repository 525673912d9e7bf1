"""Kinds that an operator adds with `mask.patterns`."""

import json

import pytest

from swarmgate.config.load import load_text
from swarmgate.config.policy import Mask
from swarmgate.errors import SwarmgateError
from swarmgate.masking.shapes import pattern_shapes
from tests.masking.test_shapes import masked

CHILD = "connectors:\n  hr:\n    command: x\n    "
OIDC = "auth: {oidc: {issuer: 'https://login.example', audience: a, grants: [{reveal: [%s]}]}}\n"


@pytest.mark.parametrize(
    ("pattern", "text", "expected"),
    [
        ("EMP-[0-9]{6}", "é😀\ud800 EMP-123456, ü EMP-654321 EMP-1", "é😀\ud800 <badge>, ü <badge> EMP-1"),
        (r"(?i)größe \pL+", "a GRÖßE Übel.", "a <badge>."),
        (r"\b#\d+|\Bx\d", "a#12 #3 ax1 x2", "a<badge> #3 a<badge> x2"),
        (r"EMP-\S+", '["EMP-1","EMP-2"]', '["<badge>","<badge>"]'),
        ("EMP.*", "EMP 1[REDACTED:email] a", "<badge>[REDACTED:email] a"),
        ("[A-Z]{5,}", "[REDACTED:email:k3f7x2ab] ABCDE", "[REDACTED:email:k3f7x2ab] <badge>"),
        (r"[^a\s]\$[$^]", "a é$^", "a <badge>"),
        (".*x", "é x.", "<badge>."),
        ("(a+)+b", "a" * 5000 + " ab", "a" * 5000 + " <badge>"),
        (["A1", "B2"], "A1 B2", "<badge> <badge>"),
    ],
    ids=range(10),
)
def test_a_pattern_hides_its_matches(pattern, text, expected):
    assert masked(text, pattern_shapes({"badge": pattern})) == expected


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        ("EMP-(", "not valid RE2: missing"),
        ("(?<=a)b", "not valid RE2"),
        ("[0-9]*", "matches the empty string"),
        (r"\b(a|)", "matches the empty string"),
        ("^EMP", "has an anchor"),
        ("(EMP$)", "has an anchor"),
        (r"a\C", "half of a character"),
    ],
)
def test_a_bad_pattern_is_named_with_its_place(pattern, cause, tmp_path):
    with pytest.raises(ValueError, match=cause) as raised:
        pattern_shapes({"badge": pattern})
    assert pattern in str(raised.value)
    with pytest.raises(SwarmgateError, match=rf"Line 4: connectors\.hr\.mask\.patterns\.badge: .*{cause}"):
        load_text(f"{CHILD}mask: {{patterns: {{badge: '{pattern}'}}}}", tmp_path / "a.yaml")


@pytest.mark.parametrize(
    ("patterns", "cause"),
    [("{1st: a}", "starts with a letter"), ("{a: {b: c}}", "must be a pattern"), ('{a: "\\bA"}', "use single quotes")],
)
def test_other_mistakes_are_explained(patterns, cause, tmp_path):
    with pytest.raises(SwarmgateError, match=cause):
        load_text(f"connectors: {{}}\nmask: {{patterns: {patterns}}}", tmp_path / "a.yaml")


def test_a_connectors_patterns_add_to_the_files():
    mask = Mask(patterns={"Badge": "B", "room": "R"}).over(Mask(patterns={"badge": "A"}))
    assert mask.patterns == {"badge": ("A", "B"), "room": ("R",)}
    assert {mask: 1}[Mask.model_validate(json.loads(json.dumps(mask.model_dump())))] == 1


def test_an_added_kind_can_be_named_and_a_typo_cannot(tmp_path):
    file = CHILD + "mask: {patterns: {badge: E1}}\n    tools: {find: {unmask: {who: %s}}}\n" + OIDC
    config = load_text(file % ("Badge", "badge"), tmp_path / "a.yaml")
    assert config.connectors["hr"].tools["find"].unmask == {"who": "badge"}
    with pytest.raises(SwarmgateError, match=r"Line 5: connectors\.hr\.tools\.find\.unmask\.who: is not a kind.*badge"):
        load_text(file % ("bagde", "badge"), tmp_path / "a.yaml")
    with pytest.raises(SwarmgateError, match=r"Line 6: auth\.oidc\.grants\[0\]\.reveal\[0\]: is not a kind.*badge"):
        load_text(file % ("badge", "bagde"), tmp_path / "a.yaml")


async def test_a_token_can_reveal_an_added_kind(start):
    running = await start({}, mask={"patterns": {"badge": "EMP-[0-9]{6}"}})
    token = await running.perform("tokens/create", name="ann", reveal=["Badge"])
    assert list(token["scopes"]["reveal"]) == ["badge"]
    with pytest.raises(AssertionError, match=r"'bagde' is not a kind.*badge"):
        await running.perform("tokens/create", name="bo", reveal=["bagde"])
