"""What differs between a connector's locked contract and its present one, and how much that matters.

A *contract* is a connector's entry in the lockfile. A *change* is one difference, with its *level*.
"""

from swarmgate.policy.contracts.changes import Change, Level
from swarmgate.policy.contracts.compare import compare
from swarmgate.policy.contracts.contract import PARTS, Contract

__all__ = ["PARTS", "Change", "Contract", "Level", "compare"]
