"""What the gateway tells monitoring systems: metrics for Prometheus, and spans over OTLP.

Both are given one `FinishedCall` for each call. Unlike the audit records they live in memory, and spans may be dropped.
`spans` queues the calls, `otlp` encodes them, and `posting` sends them. The audit sinks use the last two as well.
"""
