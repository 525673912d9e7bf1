"""From an existing setup to a governed one.

A *client* is a program that uses MCP servers, and a *server* is one entry in its file. `init` reads those files
(`clients`, `client_file`), turns each server into a connector (`translate`, `vaulting`, `recipes`, joined in `plan`)
and adds it to swarmgate.yaml (`yaml_text`). `connect` gives the client an *entry* that runs the `bridge`.

People's files are edited as text and never rebuilt (`jsonc`, `toml_text`, `files`), so the rest stays as it was.
"""
