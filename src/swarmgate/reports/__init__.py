"""Figures about calls, derived from the audit records and never on a call's path.

The *follower* reads records after a durable cursor. It writes an *index*, with one narrow row for each, and
*rollups*: sums for each step of each *period*, in a few *facets*. Nothing here can be erased from the records, so
nothing here needs erasing.
"""
