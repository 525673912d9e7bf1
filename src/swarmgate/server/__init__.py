"""The gateway's inbound side: everything between a client's socket and the pipeline.

A tool call passes through these modules in order, and its answer returns the same way.

1. `http` reads the request from the socket. It is a plain ASGI server, which `server` starts and stops.
   With a certificate, `tls` accepts the connection first.
2. `app` checks Host and Origin (`origins`), and routes by path.
3. `mcp.endpoint` or `a2a.endpoint` authenticates the caller and reads the body, with the steps in `inbound`.
4. A handler in that package builds a `Call`, has the pipeline run it, and writes the answer through `reply`.

The other routes are ordinary Starlette ones: the admin API (`api`), `metrics`, OAuth metadata (`signin`), the health
checks and the console. `handover` passes the listening socket to the next gateway, and `logs` sets up the log.
"""
