"""Shared state: what changed when, what each agent has read, and who holds which keys.

All versions come from one counter. A read is remembered as the counter's value before it was sent, so it is stale
exactly when an overlapping key has a higher version.
"""

from swarmgate.guards.shared_state.store.interface import Author, Busy, Conflict, Hold, Seen, Stale, StateStore, Write
from swarmgate.guards.shared_state.store.memory import MemoryState

__all__ = ["Author", "Busy", "Conflict", "Hold", "MemoryState", "Seen", "Stale", "StateStore", "Write"]
