"""The token that tells a specialist on whose behalf it is called. The format is MCP Fusion's: claims, a dot, a MAC."""

import hmac
from base64 import urlsafe_b64encode

from swarmgate.protocol.jsonrpc import Json, encode

HEADER = "x-mcpfusion-delegation"
META = "dev.swarmgate/delegation"  # for a child, which has no headers
ISSUER = "swarmgate"


def _b64(data: bytes) -> str:
    return urlsafe_b64encode(data).rstrip(b"=").decode()


def mac(payload: str, secret: str) -> str:
    return _b64(hmac.digest(secret.encode(), payload.encode(), "sha256"))


def sign(claims: Json, secret: str) -> str:
    payload = _b64(encode(claims))
    return f"{payload}.{mac(payload, secret)}"
