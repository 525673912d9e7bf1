"""The command line. Each command imports what it needs when it runs, so that the others start quickly."""

import gc
import io
import sys

from swarmgate.cli import (
    approvals,
    audit,
    check,
    connect,
    console,
    demo,
    deploy,
    halts,
    init,
    lock,
    login,
    move,
    new,
    reload,
    secrets,
    serve,
    stdio,
    tokens,
    tools,
)
from swarmgate.cli import backup as keeping
from swarmgate.cli.app import app
from swarmgate.errors import SwarmgateError

__all__ = [
    "app",
    "approvals",
    "audit",
    "check",
    "connect",
    "console",
    "demo",
    "deploy",
    "halts",
    "init",
    "keeping",
    "lock",
    "login",
    "main",
    "move",
    "new",
    "reload",
    "secrets",
    "serve",
    "stdio",
    "tokens",
    "tools",
]


def main() -> None:
    gc.set_threshold(200_000)  # imports make many objects and no garbage
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name may hold what the locale cannot show
    try:
        app(prog_name="swarmgate")
    except SwarmgateError as error:
        sys.exit(f"Error: {error}")
    finally:
        gc.freeze()  # spares the exit several passes over them
