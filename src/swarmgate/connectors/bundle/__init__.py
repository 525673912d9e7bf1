"""Serves a bundle of untrusted JavaScript as a connector.

The `connector` first boots the bundle to read its definition. `native` reads Swarmgate's own format and `fusion` reads
MCP Fusion's, and both produce a `BundleContract`. Calls then run in sandboxed isolates, one for each *share*, which is
a group of agents that the `sharing` setting puts together. `isolates` manages them, and keeps a share's state while it
has no isolate. A bundle reaches the network only through `fetching`.
"""
