"""Serves a remote A2A agent as three tools, which send a message, get a task and cancel a task.

`card` makes the tools from the agent's card, and `remote` sends the HTTP requests. A `turn` follows one message until
its task ends or needs the caller, and `progress` collects the agent's events into a tool result. Callers get a task id
or a context id only as a *handle*, which `handles` signs for their token.
"""
