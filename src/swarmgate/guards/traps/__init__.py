"""Decoy tools and values that no honest agent sends."""
