"""The texts of cases.json, through a gateway with default settings. They are model-written and model-labelled."""

import json
from pathlib import Path

import pytest

from tests.masking.relay import through_gateway

CASES = json.loads(Path(__file__).with_name("cases.json").read_text("utf-8"))

pytestmark = pytest.mark.xdist_group("masking-cases")


@pytest.fixture(scope="module")
def shown(tmp_path_factory):
    texts = through_gateway([case["text"] for case in CASES], tmp_path_factory.mktemp("cases"))
    return {case["name"]: text for case, text in zip(CASES, texts, strict=True)}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_private_values_are_hidden_and_the_rest_is_kept(case, shown):
    text = shown[case["name"]]
    leaked = [value for value in case["hide"] if value in text]
    damaged = [value for value in case["keep"] if value not in text]
    assert (leaked, damaged) == ([], []), text
    if case["name"].startswith("whole/") and case["name"] != "whole/html-page-1":  # Its password is a sentence.
        assert text == case["text"]
