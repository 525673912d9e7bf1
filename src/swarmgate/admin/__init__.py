"""Every administrative act, once, for the API and the command line alike.

An *act* is an async function that takes an `Admin` and JSON arguments, and returns JSON. Its name is its route
under `/api/`.
"""

from swarmgate.admin import console, deploy, erase, login, overrides, reload, reports, secrets, sinks, tokens, tools
from swarmgate.admin.operations import OPERATIONS, Admin, perform
from swarmgate.guards.approvals import admin as approvals
from swarmgate.guards.budgets import admin as budgets
from swarmgate.guards.halts import admin as halts
from swarmgate.guards.lockfile import admin as lock

__all__ = [
    "OPERATIONS",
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
