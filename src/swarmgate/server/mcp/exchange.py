"""What the handlers of both eras need to know about a request."""

from msgspec import Struct

from swarmgate.auth.tokens import Token
from swarmgate.connectors.base import Agent
from swarmgate.protocol import eras
from swarmgate.protocol.jsonrpc import INVALID_PARAMS, Json, RpcError
from swarmgate.server.inbound import Headers, agent_of
from swarmgate.server.reply import HttpReply


class Exchange(Struct):
    """One authenticated HTTP request, and the reply to it."""

    token: Token
    headers: Headers
    reply: HttpReply

    def agent(self, meta: Json, default_label: str = "") -> Agent:
        return agent_of(self.token, self.headers, meta, default_label)


def log_level(level: object) -> str:
    """Return `level` if it is one of MCP's log levels."""
    if level not in eras.LOG_LEVELS:
        raise RpcError(INVALID_PARAMS, f"The log level must be one of: {', '.join(eras.LOG_LEVELS)}.")
    return str(level)
