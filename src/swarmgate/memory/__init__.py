"""Measures the memory that the gateway and its children use, and frees some as it runs short."""
