"""The error that a person is shown. What an agent is shown is `protocol.refusal.Refusal`."""

import shlex
import sys


class SwarmgateError(Exception):
    """A problem that the operator can fix. The message names the cause and is printed without a traceback."""


class PartlyDone(SwarmgateError):
    """An operation failed after it had changed something. The message says what was changed."""


def install_command(extra: str) -> str:
    """Return the command that adds an extra to this installation.

    It names this Python because, after an install with pipx or uv, a plain `pip` belongs to another one. That pip would
    look for a package named swarmgate in its index, and would install the extra where the gateway cannot see it.
    """
    return shlex.join(["pip", "--python", sys.executable, "install", f"swarmgate[{extra}]"])
