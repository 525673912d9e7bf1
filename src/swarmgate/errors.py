"""The error that a person is shown. What an agent is shown is `protocol.refusal.Refusal`."""


class SwarmgateError(Exception):
    """Something that the operator can mend. The message names the cause and is printed without a traceback."""
