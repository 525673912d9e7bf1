"""The admin operations that belong to no guard, and `perform`, which runs any operation by its name.

Importing this package fills `OPERATIONS`, with its own operations and with those in each guard's `admin.py`.
"""

from importlib import import_module
from importlib.util import find_spec
from pkgutil import iter_modules

from swarmgate import guards
from swarmgate.admin import (
    audit,
    console,
    deploy,
    erase,
    login,
    notify,
    overrides,
    reload,
    reports,
    secrets,
    sinks,
    status,
    tokens,
    tools,
)
from swarmgate.admin.context import Admin, perform
from swarmgate.operations import OPERATIONS

for _folder in iter_modules(guards.__path__, f"{guards.__name__}."):
    if _folder.ispkg and find_spec(f"{_folder.name}.admin"):
        import_module(f"{_folder.name}.admin")

__all__ = [
    "OPERATIONS",
    "Admin",
    "audit",
    "console",
    "deploy",
    "erase",
    "login",
    "notify",
    "overrides",
    "perform",
    "reload",
    "reports",
    "secrets",
    "sinks",
    "status",
    "tokens",
    "tools",
]
