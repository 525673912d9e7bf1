"""Swarmgate: one governed MCP endpoint between AI agents and their tools."""

__version__ = "0.2.0"
