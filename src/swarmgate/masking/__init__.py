"""Hiding personal data and secrets in what travels toward an agent or into a record.

A *marker*, such as `[REDACTED:email]`, stands in for a hidden value and names its *kind*. Three parts find the values:

1. The `readers` find named values in a text, such as a JSON member or a table's cell. They decide nothing.
2. The `judge` decides from the name and the value together whether to hide it, and as which kind.
3. The `shapes` find values that need no name, such as addresses and vendors' keys, and `vaulted` the vault's secrets.

The `scanner` runs them over one text. It first makes one fast search (`hints`), and a text in which that finds nothing
is returned as it is. A text inside another, such as a CSV in a JSON string, is decoded and scanned by itself
(`embedded`). Only the spans that are found are replaced (`findings`), so layout is kept and JSON stays valid.

A `Masker` holds one connector's rules, and `messages` says which fields of an MCP message are data.
"""

from swarmgate.masking.markers import Tally, closing_note, find_marker
from swarmgate.masking.masker import Masker
from swarmgate.masking.widen import widen

__all__ = ["Masker", "Tally", "closing_note", "find_marker", "widen"]
