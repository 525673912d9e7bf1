"""Moves an existing setup of MCP clients and servers behind the gateway.

A *client* is a program that uses MCP servers, and a *server* is one entry in its file. `swarmgate init` reads those
files (`clients`, `client_file`), turns each server into a connector (`translate`, `vaulting` and `recipes`, which
`plan` joins) and adds it to swarmgate.yaml (`yaml_text`). `swarmgate connect` gives the client an `entry` that runs the
`bridge`, which starts a gateway in the `background` if none is running.

People's files are edited as text and never rebuilt (`jsonc`, `toml_text`, `files`), so the rest stays as it was.
"""
