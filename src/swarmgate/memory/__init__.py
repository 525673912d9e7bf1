"""Measures the memory that the gateway and its children use, and frees some as it runs short.

Each periodic check (`pressure`) first returns the free parts of the `heap` to the system. It then reads the `gauge`,
which gives the share of the container's or the machine's memory that is in use, and compares that with the limits
`memory_warn`, `memory_evict` and `memory_pressure`.
"""
