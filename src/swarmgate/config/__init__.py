"""The settings in `swarmgate.yaml`: their models, every default and limit, and how the file is read.

`load.load_config` reads the file with `yaml_file`, which keeps each scalar as text and remembers its line. It fills in
`${env:NAME}` (`references`) and validates the result as `models.Config`. `errors` turns what Pydantic finds into
messages that name the line. A `Config` is immutable: `overrides` makes a changed copy, and `changes` compares two.

`pem_files` reads the certificates and keys that settings name.

The other modules each hold the models of a part of the file, and all of those extend `units.Section`. The docstring
under a setting is its entry in docs/reference.
"""
