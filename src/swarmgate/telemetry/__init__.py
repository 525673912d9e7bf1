"""What the gateway tells monitoring systems: sums for Prometheus, and spans over OTLP.

Both are fed one `Finished` for each call. Neither is a record: they live in memory, and spans may be dropped.
"""
