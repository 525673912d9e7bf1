"""The table of acts, and the checking of their arguments."""

import logging
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from functools import cache
from inspect import Parameter, signature
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, create_model

from swarmgate.app import Gateway
from swarmgate.auth.tokens import BUILT_IN, OPERATOR, Token
from swarmgate.catalogue.backend import Backend
from swarmgate.config.errors import show_place
from swarmgate.errors import SwarmgateError
from swarmgate.fleet.replica_sync import Part
from swarmgate.protocol.jsonrpc import Json

log = logging.getLogger(__name__)

Act = Callable[..., Awaitable[Any]]
A = TypeVar("A", bound=Act)

OPERATIONS: dict[str, Act] = {}


@dataclass(frozen=True)
class Admin:
    gateway: Gateway
    actor: Token
    warnings: list[str] = field(default_factory=list)  # where an act that succeeded has not yet taken hold

    async def record(self, event: str, **fields: object) -> None:
        await self.gateway.record(event, self.actor, **fields)

    def warn(self, warnings: list[str]) -> None:
        for warning in map(self.gateway.maskers.scrub, warnings):
            log.warning("%s", warning)
            self.warnings.append(warning)

    async def spread(self, part: Part, subject: str | None = None) -> None:
        """Returns once every replica has taken on a change that is stored."""
        self.warn(await self.gateway.following.spread(part, subject))

    def backend(self, name: str) -> Backend:
        if name not in (backends := self.gateway.catalogue.backends):
            raise no_connector(name, backends)
        return backends[name]

    def token_names(self) -> dict[str, str]:
        return {id: id for id in BUILT_IN} | {token.id: token.name for token in self.gateway.tokens.all()}


def no_connector(name: str, known: Iterable[str]) -> SwarmgateError:
    return SwarmgateError(f"There is no connector named {name!r}. The connectors are: {', '.join(known) or 'none'}.")


def operation(name: str) -> Callable[[A], A]:
    def register(function: A) -> A:
        OPERATIONS[name] = function
        return function

    return register


@cache
def _arguments_of(name: str) -> type[BaseModel]:
    parameters = list(signature(OPERATIONS[name]).parameters.values())[1:]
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
            f"{show_place(error['loc']) or 'arguments'}: {error['msg'].removeprefix('Value error, ')}"
            for error in invalid.errors()
        )
        raise SwarmgateError("; ".join(problems)) from None
    result = await OPERATIONS[name](admin, **dict(checked))
    return result | {"warning": " ".join(admin.warnings)} if admin.warnings and isinstance(result, dict) else result
