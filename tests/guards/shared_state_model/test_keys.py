"""Keys and their index, against brute force."""

from functools import cache
from itertools import product

from hypothesis import given
from hypothesis import strategies as st

from swarmgate.guards.shared_state.keys import covers, is_concrete, overlaps, segment
from swarmgate.guards.shared_state.store.index import KeyIndex

KEYS = [key for size in (1, 2, 3) for key in product(["a", "b", "*", "**"], repeat=size)]


@cache
def meaning(key):
    """Every concrete key of up to five segments that fits."""
    words = {"*": list("abc"), "**": ["".join(each) for size in range(6) for each in product("abc", repeat=size)]}
    found = {""}
    for each in key:
        found = {start + word for start in found for word in words.get(each, [each]) if len(start + word) <= 5}
    return found


def test_overlaps_and_covers_for_every_pair_of_short_keys():
    for a, b in product(KEYS, repeat=2):
        assert overlaps(a, b) == bool(meaning(a) & meaning(b)), (a, b)
        if covers(a, b) or "**" not in b:  # with `**` on both sides it may miss, which only asks for another read
            assert covers(a, b) == (meaning(a) >= meaning(b)), (a, b)


@given(st.lists(st.sampled_from(KEYS), max_size=30))
def test_the_index_finds_each_overlapping_key_once(toggled):
    index, present = KeyIndex(), set()
    for key in toggled:
        index.remove(key) if key in present else index.put(key, None)
        present ^= {key}
    for key in KEYS:
        assert sorted(index.overlapping(key)) == sorted(each for each in present if meaning(each) & meaning(key))


@given(st.text("aA.*%2e"), st.text("aA.*%2e"))
def test_data_is_never_a_wildcard_and_only_case_is_folded(a, b):
    assert is_concrete((segment(a),)) and "." not in segment(a)
    assert (segment(a) == segment(b)) == (a.lower() == b.lower())
