"""The record: one signed hash chain per connector, and one named `gateway`.

An *entry* is what happened. The *ledger* takes entries and returns once its *outlet* has made them durable. The
*sealer* turns them into *records*: numbered, chained and signed. A *checkpoint* is a signed statement of where every
chain ends.
"""
