"""All callers reach an agent with one credential, so it cannot keep their tasks apart. A signature on each id does."""

import hmac

from swarmgate.protocol.jsonrpc import encode
from swarmgate.protocol.refusal import Code, Refusal

_LETTERS = str.maketrans("0123456789", "ghijklmnop")  # a run of digits could be masked as somebody's number


class Handles:
    def __init__(self, key: bytes, connector: str, token_id: str) -> None:
        self._key = key
        self._owner = connector, token_id

    def give(self, field: str, id: str) -> str:
        signature = hmac.digest(self._key, encode([*self._owner, field, id]), "sha256")[:12]
        return f"{id}~{signature.hex().translate(_LETTERS)}"

    def take(self, field: str, handle: str | None) -> str | None:
        if not handle:
            return None
        id = handle.rpartition("~")[0]
        if not hmac.compare_digest(self.give(field, id).encode(), handle.encode()):
            raise Refusal(
                Code.VALIDATION_ERROR,
                f"The {field} is not one that this connector gave to your token.",
                "Nothing was sent. Copy it whole from an earlier result, or start anew without it.",
            )
        return id
