"""Hiding personal data and secrets in what travels toward an agent or into a record."""

from swarmgate.policy.masking.masker import KINDS, Masker, Tally, closing_note, find_marker
from swarmgate.policy.masking.widen import widen

__all__ = ["KINDS", "Masker", "Tally", "closing_note", "find_marker", "widen"]
