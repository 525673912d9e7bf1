"""The command line and environment of a connector's child."""

import sys

from swarmgate.children import inherited_environment
from swarmgate.config.connectors import EGRESS_VARIABLE, ChildConfig, CommandConfig, PythonConfig
from swarmgate.connectors.base import ConnectorContext
from swarmgate.protocol import delegation


def program_of(name: str, config: ChildConfig, host: ConnectorContext) -> tuple[list[str], dict[str, str]]:
    """Raises `SwarmgateError` for a reference that cannot be filled."""
    fill = host.vault.fill
    env = inherited_environment() | {key: fill(value) for key, value in config.env.items()}
    if isinstance(config, CommandConfig):
        return [fill(each) for each in (config.command, *config.args)], env
    assert isinstance(config, PythonConfig)
    env |= {key: fill(value) for key, value in config.secrets.items()}
    env |= {delegation.NAME_VARIABLE: name, EGRESS_VARIABLE: config.egress.model_dump_json(exclude_none=True)}
    if config.delegation:
        env[delegation.SECRET_VARIABLE] = fill(config.delegation.secret)
    python = host.config.path(config.interpreter) if config.interpreter else sys.executable
    # -P keeps the working folder off the import path, where a file could stand in for a library.
    return [str(python), "-P", "-m", "swarmgate.sdk", str(host.config.path(config.python))], env
