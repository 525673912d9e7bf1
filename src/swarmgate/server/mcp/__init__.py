"""MCP over Streamable HTTP, at /mcp.

`endpoint` reads a request and decides which era it belongs to. `modern` handles revision 2026-07-28, in which each
request stands alone, and `legacy` handles the revisions that have sessions. Both turn a tool call into a `Call` for the
pipeline, answer listings from `listing`, and write through an `HttpReply`.

The eras differ most in how a server asks its client for input. A legacy client is sent a request on the call's event
stream (`questions`). A modern client gets an `input_required` result and repeats its call with the answers (`rounds`),
possibly at another replica (`relay`). `streams` carries the notifications that belong to no call.
`workspace` takes the folder and environment of a `swarmgate stdio` process.
"""
