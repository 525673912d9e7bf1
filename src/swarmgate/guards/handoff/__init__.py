"""Handing an agent to a specialist: a handoff's life, its four tools, and its refusals."""
