"""Untrusted JavaScript as a connector: its contracts, its isolates by share, and the effects that it is lent."""
