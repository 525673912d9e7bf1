"""The table of admin operations, and what each is given.

An operation is an async function that takes an `Operator` and JSON arguments, and returns JSON. Its name is its route
under `/api/`, and its signature checks its arguments. It declares the least role that may perform it.
"""

import logging
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from functools import cache
from inspect import Parameter, signature
from typing import Any, Protocol, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, create_model

from swarmgate.auth.tokens import BUILT_IN, Token, Tokens
from swarmgate.catalogue.backend import Backend
from swarmgate.catalogue.catalogue import Catalogue
from swarmgate.catalogue.maskers import Maskers
from swarmgate.clock import Clock
from swarmgate.config.errors import problem_of, show_place
from swarmgate.config.limits import Limits
from swarmgate.config.signin import Role
from swarmgate.errors import SwarmgateError
from swarmgate.pipeline.chain import Guards
from swarmgate.pipeline.run import Pipeline
from swarmgate.protocol.jsonrpc import Json

log = logging.getLogger(__name__)

Operation = Callable[..., Awaitable[Any]]
F = TypeVar("F", bound=Operation)

OPERATIONS: dict[str, Operation] = {}
LEAST_ROLE: dict[str, Role] = {}


class RoleTooLow(SwarmgateError):
    """The caller's role does not allow an operation. Over HTTP, the status is 403."""


class Parts(Protocol):
    """The parts of a gateway that a guard's operations may use."""

    guards: Guards
    catalogue: Catalogue
    maskers: Maskers
    tokens: Tokens
    clock: Clock
    limits: Limits
    pipeline: Pipeline

    async def record(self, event: str, actor: Token, **fields: object) -> None: ...


@dataclass(frozen=True)
class Operator:
    """Whoever performs an operation, and the gateway that it is performed on."""

    gateway: Parts
    actor: Token
    warnings: list[str] = field(default_factory=list)  # They say where a change has not yet taken hold.

    def may(self, name: str) -> bool:
        """Whether the actor's role allows the operation of this name."""
        return self.actor.scopes.has_role(LEAST_ROLE[name])

    async def record(self, event: str, **fields: object) -> None:
        await self.gateway.record(event, self.actor, **fields)

    def warn(self, warnings: list[str]) -> None:
        for warning in map(self.gateway.maskers.scrub, warnings):
            log.warning("%s", warning)
            self.warnings.append(warning)

    def backend(self, name: str) -> Backend:
        if name not in (backends := self.gateway.catalogue.backends):
            raise no_connector(name, backends)
        return backends[name]

    def token_id(self, name: str) -> str:
        """The id of the token with this name or id, which may be a built-in one."""
        return name if name in BUILT_IN else self.gateway.tokens.find(name).id

    def token_names(self) -> dict[str, str]:
        return {id: id for id in BUILT_IN} | {token.id: token.name for token in self.gateway.tokens.all()}


def no_connector(name: str, known: Iterable[str]) -> SwarmgateError:
    return SwarmgateError(f"There is no connector named {name!r}. The connectors are: {', '.join(known) or 'none'}.")


def operation(name: str, *, role: Role = "admin") -> Callable[[F], F]:
    """Register an admin operation, which `role` and the roles above it may perform."""

    def register(function: F) -> F:
        OPERATIONS[name], LEAST_ROLE[name] = function, role
        return function

    return register


@cache
def _arguments_of(name: str) -> type[BaseModel]:
    parameters = list(signature(OPERATIONS[name]).parameters.values())[1:]
    fields: dict[str, Any] = {
        each.name: (each.annotation, ... if each.default is Parameter.empty else each.default) for each in parameters
    }
    return create_model(name, __config__=ConfigDict(extra="forbid"), **fields)


def checked_arguments(name: str, arguments: Json) -> Json:
    """An operation's arguments, converted to the types of its signature."""
    try:
        return dict(_arguments_of(name).model_validate(arguments))
    except ValidationError as invalid:
        problems = (f"{show_place(error['loc']) or 'arguments'}: {problem_of(error)}" for error in invalid.errors())
        raise SwarmgateError("; ".join(problems)) from None
