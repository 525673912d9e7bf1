"""Keeping an agent to the order of its steps."""
