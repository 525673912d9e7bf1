"""A long error is stored cut, but never in the middle of a marker."""

import pytest

from swarmgate.audit.error_text import MAX_LENGTH, shortened


@pytest.mark.parametrize("inside", range(1, 16))
def test_a_marker_at_the_cut_is_left_out_whole(inside):
    start = "x" * (MAX_LENGTH - inside)
    assert shortened(f"{start}[REDACTED:email] left") == f"{start}\N{HORIZONTAL ELLIPSIS} (21 more characters)"
