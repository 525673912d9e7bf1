"""Every administrative act, once, for the API and the command line alike.

An *act* is an async function that takes an `Admin` and JSON arguments, and returns JSON. Its name is its route
under `/api/`.
"""

from swarmgate.admin import (
    approvals,
    budgets,
    console,
    deploy,
    erase,
    halts,
    lock,
    login,
    overrides,
    reload,
    reports,
    secrets,
    sinks,
    tokens,
    tools,
)
from swarmgate.admin.acts import ACTS, Admin, perform

__all__ = [
    "ACTS",
    "Admin",
    "approvals",
    "budgets",
    "console",
    "deploy",
    "erase",
    "halts",
    "lock",
    "login",
    "overrides",
    "perform",
    "reload",
    "reports",
    "secrets",
    "sinks",
    "tokens",
    "tools",
]
