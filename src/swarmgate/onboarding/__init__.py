"""Moves an existing setup of MCP clients and servers behind the gateway, and back.

A *client* is a program that uses MCP servers, and a *server* is one entry in its files (`clients`, `client_file`). A
client's *setup* is all of its files read together, as the client reads them (`setups`).

`swarmgate init` turns each server into a connector (`translate`, `vaulting` and `recipes`, which `plan` joins) and adds
it to swarmgate.yaml (`yaml_text`). `swarmgate connect` carries the client's rules over (`connection`), and gives it an
`entry` that runs the `bridge`, which starts a gateway in the `background` if none is running. Both note what they did
(`adoption`), so that `swarmgate disconnect` can undo the `edits`.

`swarmgate add` makes a connector from a command line instead (`adding`). Either way, a well-known server also gets its
`flow_tags`, and with `--confine` one of the `sandboxes`, unless that would let it change one of the `local_programs`.

The everyday commands find the gateway that is `running`, check that it is theirs (`trust`), read its log (`log_reader`)
and replace it (`restart`).

People's files are edited as text and never rebuilt (`jsonc`, `toml_text`, `files`), so the rest stays as it was.
"""
