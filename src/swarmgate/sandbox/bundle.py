"""A bundle's bytes, and which contract they are written to."""

import hashlib
from dataclasses import dataclass
from functools import cached_property


@dataclass(frozen=True)
class Bundle:
    source: bytes

    @cached_property
    def hash(self) -> str:
        return hashlib.sha256(self.source).hexdigest()

    @cached_property
    def is_fusion(self) -> bool:
        """Written with MCP Fusion, and not to our own contract."""
        return b"vinkius_edge_interceptor" in self.source
