"""Delivers the audit record to other systems.

A sink is a destination that gets every record, in order and at least once. `Sinks` runs one `SinkWorker` for each.
While a worker holds its sink's lease, it reads the batch after the sink's cursor, sends it through a `SinkTransport`,
which knows one wire format, and then advances the cursor. Every batch begins with the keys that signed it and ends with
a checkpoint.
"""
