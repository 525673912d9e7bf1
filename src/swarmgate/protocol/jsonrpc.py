"""Parses, checks and builds JSON-RPC 2.0 messages as MCP uses them."""

import re
from codecs import BOM_UTF8
from collections.abc import Callable
from typing import Any

import msgspec

Json = dict[str, Any]
RequestId = str | int

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
RESOURCE_NOT_FOUND = -32002  # Only the legacy revisions have this code.
URL_ELICITATION_REQUIRED = -32042  # Only revision 2025-11-25 has this code.
HEADER_MISMATCH = -32020
MISSING_CAPABILITY = -32021
UNSUPPORTED_VERSION = -32022
REFUSED = -31000  # This is the gateway's own code, so it lies outside the range that JSON-RPC and MCP reserve.

_COUNTED = 8192  # Up to this many bytes, counting brackets is cheaper than measuring the depth.
_ID_TYPES = (str, int)
_OBJECT_OR_NULL = (dict, type(None))

encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder().decode
_ESCAPE = re.compile(rb"(\\\\|\\u(?i:d[89ab][0-9a-f]{2})\\u(?i:d[c-f][0-9a-f]{2}))|\\u(?i:d[89a-f][0-9a-f]{2})")


class RpcError(Exception):
    """A JSON-RPC error, from the gateway or from an upstream."""

    def __init__(self, code: int, message: str, data: Any = None) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.data = data

    @classmethod
    def from_json(cls, error: Any) -> "RpcError":
        if not isinstance(error, dict) or type(error.get("code")) is not int:
            return cls(INTERNAL_ERROR, "The peer sent an error that is not JSON-RPC.")
        return cls(error["code"], str(error.get("message", "")), error.get("data"))

    def to_json(self) -> Json:
        error: Json = {"code": self.code, "message": self.message}
        if self.data is not None:
            error["data"] = self.data
        return error


def decode(data: bytes | bytearray, max_depth: int, parse: Callable[[bytes | bytearray], Any] = _decode) -> Any:
    """Parse JSON that nests no deeper than `max_depth`. A byte-order mark is ignored, as RFC 8259 allows."""
    try:
        value = parse(data.removeprefix(BOM_UTF8))
    except RecursionError:
        raise _too_deep(max_depth) from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        # JavaScript peers emit half a surrogate pair whenever they cut a string inside an emoji.
        mended = _ESCAPE.sub(lambda match: match[1] or rb"\ufffd", data)
        if mended != data:
            return decode(mended, max_depth, parse)
        raise RpcError(PARSE_ERROR, f"The message is not valid JSON: {error}") from None
    if (len(data) > _COUNTED or data.count(b"{") + data.count(b"[") > max_depth) and nests_deeper(value, max_depth):
        raise _too_deep(max_depth)
    return value


def nests_deeper(value: Any, max_depth: int) -> bool:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(max_depth):
        if not level:
            return False
        level = [
            child
            for node in level
            for child in (node.values() if type(node) is dict else node)
            if type(child) is dict or type(child) is list
        ]
    return bool(level)


def _too_deep(max_depth: int) -> RpcError:
    return RpcError(INVALID_REQUEST, f"The JSON nests deeper than {max_depth} levels (limits.json_depth).")


def is_id(value: Any) -> bool:
    return type(value) in _ID_TYPES


def check_message(message: Any) -> Json:
    """Return `message` if it is a request, a notification or a response."""
    if type(message) is not dict or message.get("jsonrpc") != "2.0":
        raise RpcError(INVALID_REQUEST, 'A message must be a JSON object with "jsonrpc": "2.0".')
    if "method" not in message:
        if "id" not in message or ("result" in message) == ("error" in message):
            raise RpcError(INVALID_REQUEST, "A message needs a method, or an id with either a result or an error.")
    elif type(message["method"]) is not str:
        raise RpcError(INVALID_REQUEST, "method must be a string.")
    # Only a response may have a null id, as it does after a parse error.
    if type(message.get("id", 0)) not in _ID_TYPES and ("method" in message or message["id"] is not None):
        raise RpcError(INVALID_REQUEST, "id must be a string or an integer.")
    if (params := message.get("params")) is not None:
        if type(params) is not dict:
            raise RpcError(INVALID_REQUEST, "params must be an object.")
        if type(params.get("_meta")) not in _OBJECT_OR_NULL:
            raise RpcError(INVALID_REQUEST, "params._meta must be an object.")
    return message


def request(id: RequestId, method: str, params: Json) -> Json:
    return {"jsonrpc": "2.0", "id": id, "method": method, "params": params}


def notification(method: str, params: Json) -> Json:
    return {"jsonrpc": "2.0", "method": method, "params": params}


def response(id: RequestId | None, outcome: Json | RpcError) -> Json:
    if isinstance(outcome, RpcError):
        return {"jsonrpc": "2.0", "id": id, "error": outcome.to_json()}
    return {"jsonrpc": "2.0", "id": id, "result": outcome}


def meta_of(value: Json) -> Json:
    """Return the `_meta` of a request's params or of a result, or an empty object if it has no usable one."""
    return meta if "_meta" in value and isinstance(meta := value["_meta"], dict) else {}
