"""The messages of MCP and A2A, and the gateway's own additions to them. Nothing here does I/O.

MCP's messages are plain dicts, so that unknown fields survive. `jsonrpc` parses them, and `sse` and `headers` frame
them for HTTP. `eras` translates between MCP's two eras: *modern* is revision 2026-07-28, which has no sessions, and
*legacy* is any revision that starts with `initialize`. `a2a` and `a2a_parts` cover A2A.

The gateway speaks to a model through a `refusal` or through `notices`. It shares the formats in `delegation` and
`workflow` with connectors.
"""
