"""MCP servers as connectors.

A call passes through three layers:

- The *connector* (`connector`) picks the link that belongs to the caller, and decides whether a failed request may be
  sent again. It keeps one link for each share, which is a set of agents that may use the same session or child. Each
  link sits in a `slot`, which opens it, counts its users and closes it.
- A *link* (`link`) is one conversation with the server, in one era, with the gateway's own request ids. It routes the
  server's notifications and questions to the callers that they concern. `handshake` opens it, `listing` reads the
  server's lists through it, and `subscriptions` keeps it subscribed to changes.
- A *transport* (`transport`) moves messages: over a child's pipes (`stdio`), over Streamable HTTP (`http`), or over
  the event stream of 2024-11-05 (`old_sse`). `starting` makes the child, and the last two reach the server through an
  `endpoint`.

A child gets its writes one at a time (`write_lock`), and a `watchdog` restarts one that has stopped answering. `probe`
pings a link for the connector's health, and `confined` explains the failures of a server that has a `sandbox`.

Every failure says whether the request may have run, because only a query may be sent twice.
"""
