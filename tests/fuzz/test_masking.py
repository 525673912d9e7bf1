"""No text crashes the masker, in any mode, and JSON that it masks is still JSON."""

import json
from contextlib import suppress
from functools import cache

import pytest

from swarmgate.config.policy import Mask
from swarmgate.masking import Masker
from tests.fuzz.chance import chances, damaged, damaged_value
from tests.masking.generated import samples
from tests.masking.test_cases import CASES
from tests.masking.work import FRAGMENTS

SECRET = "zq9-made-up-vault-value"
SECRETS = (SECRET, "postgres", 'two "lines" of\na made-up \\secret é', "20250101")
PIECES = [*SECRETS, *(piece for pieces in FRAGMENTS.values() for piece in pieces)]
PIECES += ["\\u00", "\\ud83d", "\\n", '\\"', "&#", "&#x110000;", "&amp;", "%4", "```", "'''", "</", "\n  ", "-1e5"]
RULES = ({}, {"keys": ("plan", "name", "rows[*]", "*.id")}, {"keep": ("email", "password", "records[*].phone")})
MODES = ("all", "secrets", "off")


@cache
def good_texts():
    """The few cases are drawn as often as the many generated texts."""
    return [case["text"] for case in CASES], [sample.text for sample in samples()]


@cache
def good_values():
    values = []
    for text in (text for texts in good_texts() for text in texts):
        with suppress(ValueError):
            values.append(json.loads(text))
    return values


@cache
def maskers(mode):
    return [Masker(Mask(mode=mode, **rules), secrets) for rules in RULES for secrets in ((), SECRETS)]


def odd_text(chance):
    text, other = (chance.choice(chance.choice(good_texts())) for _ in range(2))
    if chance.random() < 0.4:
        text = text[: chance.randint(0, len(text))] + other[chance.randint(0, len(other)) :]
    return damaged(chance, damaged(chance, text, PIECES), PIECES)


def odd_value(chance):
    name = chance.choice(("output", "password", "phone", "token", "name", odd_text(chance)[:40]))
    value = damaged_value(chance, chance.choice(good_values()))
    return chance.choice((value, value, {name: value}, {name: odd_text(chance)}, [name, odd_text(chance), 20250101]))


@pytest.mark.parametrize("mode", MODES)
def test_any_text_is_masked_and_changes_only_with_a_marker(mode):
    changed = 0
    for chance in chances(400):
        text, tally = odd_text(chance), {}
        masked = chance.choice(maskers(mode)).text(text, tally)
        assert masked == text or (tally and "[REDACTED:" in masked), text
        changed += masked != text
    assert changed


@pytest.mark.parametrize("mode", MODES)
def test_a_vault_secret_is_hidden_wherever_it_stands(mode):
    for chance in chances(100):
        text = odd_text(chance)
        place = chance.randint(0, len(text))
        text = f"{text[:place]} {SECRET} {text[place:]}"
        assert SECRET not in chance.choice(maskers(mode)[1::2]).text(text, {}), text


@pytest.mark.parametrize("mode", MODES)
def test_valid_json_stays_valid(mode):
    for chance in chances(300):
        value, masker = odd_value(chance), chance.choice(maskers(mode))
        text = json.dumps(value, indent=chance.choice([None, 1]), ensure_ascii=chance.random() < 0.5)
        try:
            assert type(json.loads(masker.text(text, {}))) is type(value)
        except ValueError as error:
            pytest.fail(f"{error}: {text!r}")


@pytest.mark.parametrize("mode", MODES)
def test_any_value_is_masked_into_a_value_and_left_as_it_was(mode):
    for chance in chances(300):
        value = odd_value(chance)
        before = json.dumps(value)
        masked = chance.choice(maskers(mode)).data(value, {})
        assert type(masked) is type(value), before
        assert json.loads(json.dumps(masked)) == masked, before
        assert json.dumps(value) == before
