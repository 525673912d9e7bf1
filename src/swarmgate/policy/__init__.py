"""Decisions: what a token may use, what a name becomes, whether arguments fit, what is hidden. No I/O."""
