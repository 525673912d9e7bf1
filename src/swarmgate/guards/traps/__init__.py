"""Decoy tools and values that no honest agent sends. A token that springs a trap is halted."""
