"""Every administrative act, once, for the API and the command line alike.

An *act* is an async function that takes an `Admin` and JSON arguments, and returns JSON. Its name is its route
under `/api/`.
"""

from swarmgate.admin import budgets, deploy, lock, login, secrets, tokens, tools
from swarmgate.admin.acts import ACTS, Admin, perform

__all__ = ["ACTS", "Admin", "budgets", "deploy", "lock", "login", "perform", "secrets", "tokens", "tools"]
