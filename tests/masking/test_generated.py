"""Seeded records in real formats, through a gateway with default settings."""

import pytest

from tests.masking.formats import FORMATS
from tests.masking.generated import samples, score
from tests.masking.relay import through_gateway

pytestmark = pytest.mark.xdist_group("masking-generated")


@pytest.fixture(scope="module")
def made():
    return list(samples())


@pytest.fixture(scope="module")
def scores(made, tmp_path_factory):
    return score(made, through_gateway([sample.text for sample in made], tmp_path_factory.mktemp("generated")))


def test_nearly_all_private_values_are_hidden(scores):
    assert scores["all"].values > 10_000
    assert scores["all"].hidden >= 0.99, "\n".join(scores["all"].leaks[:20])


@pytest.mark.parametrize("name", FORMATS)
def test_no_format_leaks_much(scores, name):
    assert scores[name].hidden >= 0.95, "\n".join(scores[name].leaks[:10])


@pytest.mark.parametrize("name", FORMATS)
def test_nothing_else_changes(scores, name):
    assert not scores[name].damage, "\n".join(scores[name].damage)


def replaced(text, spans):
    for start, end in reversed(spans):
        text = f"{text[:start]}[REDACTED:custom]{text[end:]}"
    return text


def test_the_score_tells_right_masking_from_wrong(made):
    # JSON is left out, since a number there needs quotes around its marker.
    some = [sample for sample in made[::7] if sample.private and not sample.format.startswith("json/")]

    def scored(change):
        return score(some, [replaced(each.text, [change(*span) for span in each.private]) for each in some])["all"]

    exact = scored(lambda start, end: (start, end))
    assert (exact.leaks, exact.damage) == ([], [])
    assert scored(lambda start, end: (start + 1, end)).hidden == 0
    assert score(some, [each.text for each in some])["all"].hidden == 0
    assert len(
        score(some, [replaced(each.text, [(0, each.private[0][1])]) for each in some])["all"].damage
    ) > 0.95 * len(some)
