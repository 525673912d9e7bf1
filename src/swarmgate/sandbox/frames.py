"""Frames on a worker's pipes: two 32-bit big-endian lengths, a JSON object, and raw bytes."""

import asyncio
import struct

from swarmgate.protocol.jsonrpc import Json, RpcError, decode, encode
from swarmgate.sandbox.faults import Cause, SandboxFault

_LENGTHS = struct.Struct(">II")


def frame(head: Json, payload: bytes = b"") -> bytes:
    text = encode(head)
    return _LENGTHS.pack(len(text), len(payload)) + text + payload


async def read_frame(stream: asyncio.StreamReader, max_size: int, max_depth: int) -> tuple[Json, bytes]:
    """Raises `IncompleteReadError` at the end of the stream."""
    head_size, payload_size = _LENGTHS.unpack(await stream.readexactly(_LENGTHS.size))
    if head_size + payload_size > max_size:
        raise SandboxFault(Cause.PROTOCOL, "wrote something that is not a frame, or one that is too large")
    try:
        head = decode(await stream.readexactly(head_size), max_depth)
    except RpcError:
        head = None
    if not isinstance(head, dict) or not isinstance(head.get("type"), str):
        raise SandboxFault(Cause.PROTOCOL, "wrote something that is not a frame")
    return head, await stream.readexactly(payload_size) if payload_size else b""
