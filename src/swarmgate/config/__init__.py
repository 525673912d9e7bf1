"""`swarmgate.yaml`: its models, every default and limit, and how it is read."""
