"""Hiding personal data and secrets in what travels toward an agent or into a record.

A *marker* stands in for a hidden value and names its *kind*. A value is hidden for its key (`keys`, `pairs`), for its
*shape* (`shapes`), or because the vault holds it (`vaulted`). `scanner` runs those passes over a text, where `hints`
says that they could find something. Text is edited and never rebuilt, so the rest of it stays as it was.
"""

from swarmgate.config.policy import KINDS
from swarmgate.masking.markers import Tally, closing_note, find_marker
from swarmgate.masking.masker import Masker
from swarmgate.masking.widen import widen

__all__ = ["KINDS", "Masker", "Tally", "closing_note", "find_marker", "widen"]
