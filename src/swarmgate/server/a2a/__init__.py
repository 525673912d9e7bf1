"""The A2A door. A *skill* is a tool, a *task* is one call of it, and a *context* is the agent that makes the call."""
