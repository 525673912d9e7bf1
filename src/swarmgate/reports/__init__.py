"""Figures about calls, derived from the audit records. No call waits for them.

The `indexer` reads the records that follow a cursor in the database. With the help of `digest`, it writes an *index*,
which has one narrow row for each record, and *rollups*, which hold sums for each step of each period. Rollups are
grouped in a few ways, called *facets*: by tool, by agent, by a token's use of a tool, by latency, by kind of masked
value and by rule. The index also has a table of the calls that each rule matched. `rollups` reads the sums, `calls`
finds the records behind them, `traces` gathers what explains one call, and `flags` finds agents that look stuck.

The index and the rollups copy only what can never be erased from a record, so an erasure does not touch them.
"""
