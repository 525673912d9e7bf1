"""Connectors written as a YAML manifest. The format's models are in `config.manifest`."""
