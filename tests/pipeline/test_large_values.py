import pytest

from swarmgate.threads import is_large


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ({"content": [{"text": "a" * 200_000}], "structuredContent": {"rows": [1.5, None, True] * 3000}}, False),
        ({"content": [{"text": "a" * 150_000}], "structuredContent": {"text": "a" * 150_000}}, True),
        ({"rows": [{"a": 1, "b": 2} for _ in range(4000)]}, True),
        ("a" * 300_000, True),
    ],
    ids=["within both limits", "characters", "values", "a bare string"],
)
def test_a_value_is_large_by_its_characters_or_its_values(value, expected):
    assert is_large(value) is expected
