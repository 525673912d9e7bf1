"""A fleet's way from entry to record. Only a fleet imports it.

    ledger --> sender --> stream (Redis) --> elected sealer --> chains (PostgreSQL)
                 |          ^
                 +-> spool -+    while the stream is out of reach or full

Each process is a *source*, whose *batches* are numbered and reach the stream in order, at least once. The chains keep
each source's last number, so a batch that comes twice is ignored, and one that never comes is recorded as a gap.
"""
