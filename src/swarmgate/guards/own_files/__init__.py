"""Keeps the tools of local servers away from the gateway's configuration, lockfile, data folder and master key.

A local server runs as the gateway's user, so an agent could edit the gateway's rules through a file tool. `arguments`
picks the strings of a call that are meant as paths, `places` works out where they lead, and `guard` refuses the call.
"""
