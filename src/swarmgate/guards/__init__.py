"""The protections on the call path. Each has a folder with its guard, its state and its admin operations."""
