"""The work of masking grows in step with the text. Work is counted and never timed."""

from statistics import median

import pytest

from tests.masking.work import FAMILIES, GROWTH, MOST_GROWTH, SIZE, count_lines, instructions_run, lines_run
from tests.support.outside import program


def too_steep(work):
    return {name: round(large / small, 1) for name, (small, large) in work.items() if large > MOST_GROWTH * small}


@pytest.mark.parametrize("reader", sorted({name.partition("/")[0] for name in FAMILIES}))
def test_lines_of_python_grow_linearly(reader):
    assert too_steep({name: lines_run(name) for name in FAMILIES if name.startswith(f"{reader}/")}) == {}


@pytest.mark.timeout(900)
def test_machine_instructions_grow_linearly():
    program("valgrind")
    work = instructions_run(list(FAMILIES))
    assert median(large / small for small, large in work.values()) > 3, "The counts do not line up with the texts."
    assert too_steep(work) == {}


def test_each_family_grows_as_much_as_it_is_asked_to():
    growth = {name: len(family(SIZE * GROWTH)) / len(family(SIZE)) for name, family in FAMILIES.items()}
    assert {name: times for name, times in growth.items() if not 0.8 * GROWTH < times < 1.2 * GROWTH} == {}


def test_counting_tells_quadratic_work_from_linear():
    def work(function):
        return [count_lines(lambda size=size: function(size)) for size in (50, 50 * GROWTH)]

    linear = work(lambda size: [one for one in range(size)])  # noqa: C416
    quadratic = work(lambda size: [other for one in range(size) for other in range(one)])
    assert list(too_steep({"linear": linear, "quadratic": quadratic})) == ["quadratic"]
