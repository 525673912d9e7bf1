"""Changing a gateway while calls run: a reload, an override, a deploy, a new secret."""
