"""The table of acts, and the checking of their arguments."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cache
from inspect import Parameter, signature
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, create_model

from swarmgate.access.tokens import BUILT_IN, OPERATOR, Token
from swarmgate.errors import SwarmgateError
from swarmgate.gateway.gateway import Gateway
from swarmgate.protocol.jsonrpc import Json

Act = Callable[..., Awaitable[Any]]
A = TypeVar("A", bound=Act)

ACTS: dict[str, Act] = {}


@dataclass(frozen=True)
class Admin:
    gateway: Gateway
    actor: Token

    async def record(self, event: str, **fields: object) -> None:
        await self.gateway.record(event, self.actor, **fields)

    def token_names(self) -> dict[str, str]:
        return {id: id for id in BUILT_IN} | {token.id: token.name for token in self.gateway.tokens.all()}


def act(name: str) -> Callable[[A], A]:
    def register(function: A) -> A:
        ACTS[name] = function
        return function

    return register


@cache
def _arguments_of(name: str) -> type[BaseModel]:
    parameters = list(signature(ACTS[name]).parameters.values())[1:]
    fields: dict[str, Any] = {
        each.name: (each.annotation, ... if each.default is Parameter.empty else each.default) for each in parameters
    }
    return create_model(name, __config__=ConfigDict(extra="forbid"), **fields)


async def perform(admin: Admin, name: str, arguments: Json) -> Any:
    if admin.actor is not OPERATOR and f"token:{admin.actor.id}" in admin.gateway.halts.in_force:
        raise SwarmgateError("This token is halted, and another must resume it.")
    try:
        checked = _arguments_of(name).model_validate(arguments)
    except ValidationError as invalid:
        problems = (
            f"{'.'.join(map(str, error['loc'])) or 'arguments'}: {error['msg'].removeprefix('Value error, ')}"
            for error in invalid.errors()
        )
        raise SwarmgateError("; ".join(problems)) from None
    return await ACTS[name](admin, **dict(checked))
