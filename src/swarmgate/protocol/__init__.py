"""The MCP wire, as plain dicts so that unknown fields survive. No I/O.

*Modern* is revision 2026-07-28, which has no sessions. *Legacy* is any revision that starts with `initialize`.
"""
