"""The sessions of MCP's legacy revisions."""
