"""What the connectors offer. A *backend* is a connector with its health, and an *entry* is one thing that it lists."""
