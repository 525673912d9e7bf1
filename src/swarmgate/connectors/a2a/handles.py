"""Signs task ids and context ids for the token that received them.

All callers reach an agent with one credential, so the agent cannot keep their tasks apart. The signature does.
"""

import hmac

from swarmgate.protocol.jsonrpc import encode
from swarmgate.protocol.refusal import Code, Refusal

# A signature is written in letters, because a run of digits could be masked as somebody's number.
_LETTERS = str.maketrans("0123456789", "ghijklmnop")


class Handles:
    def __init__(self, key: bytes, connector: str, token_id: str) -> None:
        self._key = key
        self._owner = connector, token_id

    def sign(self, field: str, id: str) -> str:
        signature = hmac.digest(self._key, encode([*self._owner, field, id]), "sha256")[:12]
        return f"{id}~{signature.hex().translate(_LETTERS)}"

    def verify(self, field: str, handle: str | None) -> str | None:
        """Return the id in a handle. Refuse the call if the handle was not signed for this token and field."""
        if not handle:
            return None
        id = handle.rpartition("~")[0]
        if not hmac.compare_digest(self.sign(field, id).encode(), handle.encode()):
            raise Refusal(
                Code.VALIDATION_ERROR,
                f"The {field} is not one that this connector gave to your token.",
                "Nothing was sent. Copy it whole from an earlier result, or start anew without it.",
            )
        return id
