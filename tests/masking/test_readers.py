"""What the readers and the judge hide, and what they leave, in the formats that tools return.

`texts.txt` holds model-labelled texts with made-up values, parted by `%%` lines. Exactly what stands in «» is hidden.
"""

import json
import re
from pathlib import Path

import pytest

from swarmgate.config.policy import Mask
from swarmgate.masking import Masker

MASKER = Masker(Mask())
TEXTS = (Path(__file__).parent / "texts.txt").read_text("utf-8").removesuffix("\n").split("\n%%\n")


def assert_hides(labelled, masker=MASKER, wrap=str):
    """The quotes that a marker gains in the place of a JSON number are left out of the comparison."""
    masked = masker.text(wrap(re.sub("[«»]", "", labelled)), {})
    expected = wrap(re.sub("(?s)«.*?»", "[REDACTED]", labelled))
    assert re.sub(r'(\\*")?\[REDACTED:\w+\](?(1)\1)', "█", masked) == re.sub(
        r'(\\*")?\[REDACTED\](?(1)\1)', "█", expected
    )
    assert masker.text(masked, {}) == masked


WAYS = {"plain": str, "CRLF": lambda text: text.replace("\n", "\r\n"), "in JSON": lambda text: json.dumps([text])}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("labelled", TEXTS, ids=lambda text: text[:40])
def test_exactly_the_private_values_are_hidden(labelled, way):
    assert_hides(labelled, wrap=WAYS[way])


def test_secrets_mode_hides_credentials_and_the_operators_keys_and_no_personal_data():
    masker = Masker(Mask(mode="secrets", keys=("salary",), patterns={"badge": "EMP-[0-9]{6}"}))
    assert_hides(
        "DB_PASSWORD=«sunshine»\nOWNER_EMAIL=ann@example.com\nPHONE=555 0143\nSALARY=«90000»\n«EMP-123456»", masker
    )
    assert_hides("name,phone,salary,password\nAnn,555 0143,«90000»,«sunshine»\n", masker)


@pytest.mark.parametrize("mode", ["all", "secrets", "off"])
def test_a_weak_secret_is_hidden_only_where_it_stands_as_a_credential(mode):
    masker = Masker(Mask(mode=mode), ["postgres"])
    assert_hides('PGPASSWORD=«postgres»\nPGUSER=postgres\n{"token": "«postgres»"}\nSee postgresql.conf.', masker)
    assert_hides("def connect():\n    return open(password=postgres)\n", masker)


@pytest.mark.parametrize(
    "labelled",
    [
        '{"salary": «{"2025": 90000}», "n": 1}',
        '{"salary": «true», "staffSalary": "«${X}»", "old": {"salary": null}}',
        '{"columns": ["name", "salary"], "rows": [["Ann", «90000»]]}',
        "<staff><salary>«high»</salary><name>Ann</name></staff>",
        "salary:\n  «base: 1\n  bonus: 2»\nname: Ann",
        "items:\n- rate: «5»\nrate: 6",
        "The salary is fair.",
    ],
)
def test_any_value_under_an_operators_key_is_hidden(labelled):
    assert_hides(labelled, Masker(Mask(keys=("salary", "items[*].rate"))))


def test_a_kept_value_shows_personal_data_and_no_credential():
    masker = Masker(Mask(keep=("support", "office_phone")))
    assert_hides(
        '{"support": {"email": "help@example.com", "password": "«sunshine»"}, "email": "«a@example.com»"}', masker
    )
    assert_hides("office_phone,phone\n+1 202 555 0143,«555 0144»\n", masker)


def test_a_revealed_kind_is_shown_in_every_format():
    masker = Masker(Mask(), reveal=["phone"])
    assert_hides("phone,dob\n+1 202 555 0143,«1980-02-03»\n", masker)
