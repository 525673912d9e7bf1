"""Holds each connector to the *contract* that was reviewed and written to the lockfile.

`portable` turns a connector's listing into a contract, and `contracts` compares it with the locked one. The `guard`
shows agents only locked definitions, and withholds whatever has changed in a way that could do harm.
"""
