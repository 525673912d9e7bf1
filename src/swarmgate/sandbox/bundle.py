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
        """Whether the script was written with MCP Fusion, and not for `swarmgate.connector()`."""
        return b"vinkius_edge_interceptor" in self.source
