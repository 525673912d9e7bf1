"""Every administrative act, once, for the API and the command line alike.

An *act* is an async function that takes an `Admin` and JSON arguments, and returns JSON. Its name is its route
under `/api/`.
"""

from swarmgate.admin import approvals, budgets, deploy, halts, lock, login, reload, secrets, tokens, tools
from swarmgate.admin.acts import ACTS, Admin, perform

__all__ = [
    "ACTS",
    "Admin",
    "approvals",
    "budgets",
    "deploy",
    "halts",
    "lock",
    "login",
    "perform",
    "reload",
    "secrets",
    "tokens",
    "tools",
]
