"""Finds what differs between a connector's locked contract and its present one, and how much that matters.

A `Contract` is a connector's entry in the lockfile. `compare` returns a `ContractChange` for each difference, with a
`Level` from cosmetic to breaking, and leaves JSON Schemas to `schemas`.
"""

from swarmgate.guards.lockfile.contracts.compare import compare
from swarmgate.guards.lockfile.contracts.contract import PARTS, Contract, ContractChange, Level

__all__ = ["PARTS", "Contract", "ContractChange", "Level", "compare"]
