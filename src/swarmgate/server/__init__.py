"""The HTTP doors: MCP at /mcp, the admin API under /api, and the health routes."""
