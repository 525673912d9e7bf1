"""The token that tells a specialist on whose behalf it is called. The format is MCP Fusion's: claims, a dot, a MAC."""

import hmac
from base64 import urlsafe_b64decode, urlsafe_b64encode

from swarmgate.protocol.jsonrpc import Json, RpcError, decode, encode

HEADER = "x-mcpfusion-delegation"
META = "dev.swarmgate/delegation"  # for a child, which has no headers
ISSUER = "swarmgate"
SECRET_VARIABLE = "SWARMGATE_DELEGATION_SECRET"  # how a connector on the SDK learns its secret
NAME_VARIABLE = "SWARMGATE_CONNECTOR"  # and the name that the gateway knows it by
_MAX_DEPTH = 256


class InvalidToken(ValueError):
    """Its message says why."""


def _b64(data: bytes) -> str:
    return urlsafe_b64encode(data).rstrip(b"=").decode()


def mac(payload: str, secret: str) -> str:
    return _b64(hmac.digest(secret.encode(), payload.encode(), "sha256"))


def sign(claims: Json, secret: str) -> str:
    payload = _b64(encode(claims))
    return f"{payload}.{mac(payload, secret)}"


def verify(token: str, secret: str, specialist: str, now: float) -> Json:
    """The claims. Refusing a repeated `tid` takes a memory, and so is left to the caller."""
    payload, _, signature = token.partition(".")
    if not token.isascii() or not hmac.compare_digest(signature, mac(payload, secret)):
        raise InvalidToken("The delegation token was not signed with this secret.")
    try:
        claims = decode(urlsafe_b64decode(payload + "=="), _MAX_DEPTH)
    except (ValueError, RpcError):
        claims = None
    if not isinstance(claims, dict) or not isinstance(claims.get("exp"), int | float):
        raise InvalidToken("The delegation token's claims are malformed.")
    if claims.get("sub") != specialist:
        raise InvalidToken(f"The delegation token is not for {specialist}.")
    if now >= claims["exp"]:
        raise InvalidToken("The delegation token has expired.")
    return claims
