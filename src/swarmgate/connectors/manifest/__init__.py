"""Serves a YAML manifest as a connector. The models of the format are in `config.manifest`.

`loading` reads and checks the file, and `listing` describes its tools, prompts and resources in MCP's terms. For a
call, `routes` builds the HTTP request with the values that `placeholders` fills in. The `connector` sends it, with the
manifest's retries and circuit breaker, and `shaping` reduces the reply to what the manifest asks for.
"""
