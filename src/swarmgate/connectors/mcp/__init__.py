"""MCP servers as connectors.

A *transport* moves messages: stdio, Streamable HTTP or the 2024-11-05 SSE. A *link* is one conversation over a
transport, in one era, with the gateway's own request ids. The *connector* keeps one link per share.
"""
