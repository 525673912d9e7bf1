"""What differs between a connector's locked contract and its present one, and how much that matters.

A *contract* is a connector's entry in the lockfile. A *change* is one difference, with its *level*.
"""

from swarmgate.guards.lockfile.contracts.changes import ContractChange, Level
from swarmgate.guards.lockfile.contracts.compare import compare
from swarmgate.guards.lockfile.contracts.contract import PARTS, Contract

__all__ = ["PARTS", "Contract", "ContractChange", "Level", "compare"]
