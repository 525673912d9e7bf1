"""The catalogue, and the one pipeline that every call takes, whichever door it came through.

A *backend* is a connector with what the gateway knows of it. An *entry* is one of its tools, prompts or resources
under its listed name. A *call* is one request for an entry. A *listener* is an open stream of notifications.
"""
