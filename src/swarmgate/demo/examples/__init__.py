"""The company's systems: small stdio MCP servers that protect nothing themselves. All their data is made up."""
