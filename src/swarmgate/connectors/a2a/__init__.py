"""A remote A2A agent as three tools. A *handle* is one of its task or context ids, signed for the token that got it."""
