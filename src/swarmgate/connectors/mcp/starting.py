"""Starts a local server's process, with its command line and environment, and inside its `sandbox` if it has one.

Most gateways confine nothing, so the package `confinement` is imported only where a `sandbox` calls for it.
"""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import TYPE_CHECKING

from swarmgate.auth.workspaces import Workspace
from swarmgate.children import CannotStart, Child, inherited_environment
from swarmgate.config import references
from swarmgate.config.connectors import EGRESS_VARIABLE, ChildConfig, CommandConfig, PythonConfig
from swarmgate.connectors.base import ConnectorContext, NotSent
from swarmgate.errors import SwarmgateError
from swarmgate.protocol import delegation

if TYPE_CHECKING:
    from swarmgate.confinement.neighbours import Neighbour


async def start_child(
    name: str, config: ChildConfig, context: ConnectorContext, workspace: Workspace | None, held: AsyncExitStack
) -> Child:
    """Start a connector's child, or raise `NotSent`. Close `held` once the child has ended."""
    caller = workspace.folder if workspace else None
    folder = config.folder_for(caller, context.config.path)
    inherited = workspace.environment | {"PWD": str(folder)} if workspace and config.inherit_env == "caller" else {}
    try:
        command, env = _program(name, config, context, inherited)
    except SwarmgateError as error:
        raise NotSent(f"cannot start, as {error}") from None
    try:
        if context.writers:  # A confined server that started earlier could not know of this connector or this folder.
            from swarmgate.confinement.neighbours import Neighbour, refuse_if_changeable

            own = Neighbour(name, command, env, folder, bool(config.sandbox))
            await refuse_if_changeable(own, context.writers, context.config)
        if not (sandbox := config.sandbox):
            return await Child.start(command[0], command[1:], env, folder)
        from swarmgate.confinement.launch import Confinement

        own_ports, note = {context.config.listen.port, *context.own_ports}, partial(context.refusals.note, name)
        confinement = Confinement(context.config, sandbox, context.egress, context.clock, own_ports, note)
        held.push_async_callback(confinement.close)
        neighbours = list(_neighbours(name, context, workspace)) if sandbox.write else []
        child = await confinement.start(name, command, env, folder, caller, neighbours)
    except CannotStart as error:
        await held.aclose()
        raise NotSent(str(error)) from None
    context.writers.update({(name, path): sandbox for path in confinement.written})
    return child


def _neighbours(own_name: str, context: ConnectorContext, workspace: Workspace | None) -> "Iterator[Neighbour]":
    """Yield the other local connectors, as they would be started for the same agent."""
    from swarmgate.confinement.neighbours import Neighbour

    for name, config in context.config.connectors.items():
        if name != own_name and isinstance(config, ChildConfig):
            inherited = workspace.environment if workspace and config.inherit_env == "caller" else {}
            with suppress(SwarmgateError):  # It lacks a secret or a variable, and so runs nothing.
                command, env = _program(name, config, context, inherited)
                folder = config.folder_for(workspace.folder if workspace else None, context.config.path)
                yield Neighbour(name, command, env, folder, bool(config.sandbox))


def _program(
    name: str, config: ChildConfig, context: ConnectorContext, inherited: Mapping[str, str]
) -> tuple[list[str], dict[str, str]]:
    """The command line and environment of a child. Raises `SwarmgateError` for a reference that cannot be filled."""
    fill = partial(references.fill, secret=context.vault.get, variables={**os.environ, **inherited})
    env = {**inherited_environment(), **inherited}
    if config.sandbox:
        from swarmgate.confinement.launch import inherited_when_confined

        env = inherited_when_confined(env)
    env |= {key: fill(value) for key, value in config.env.items()}
    if isinstance(config, CommandConfig):
        return [fill(each) for each in (config.command, *config.args)], env
    assert isinstance(config, PythonConfig)
    env |= {key: fill(value) for key, value in config.secrets.items()}
    env |= {delegation.NAME_VARIABLE: name, EGRESS_VARIABLE: config.egress.model_dump_json(exclude_none=True)}
    if config.delegation:
        env[delegation.SECRET_VARIABLE] = fill(config.delegation.secret)
    python = context.config.path(config.interpreter) if config.interpreter else sys.executable
    # -P keeps the working folder off the import path, where a file could stand in for a library.
    return [str(python), "-P", "-m", "swarmgate.sdk", str(context.config.path(config.python))], env
