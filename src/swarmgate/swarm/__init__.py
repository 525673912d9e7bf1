"""Many agents on the same systems: shared state, and handoffs to specialists."""
