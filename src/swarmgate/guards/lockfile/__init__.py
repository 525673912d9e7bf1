"""Holding connectors to what was reviewed."""
