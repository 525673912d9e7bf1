"""The reasons why a request gives no reply.

Agents and bundles read these messages, so they name hosts, but never a header's value or a resolved address.
"""


class EgressDenied(Exception):
    """The guard refused a request. Adding `entry` to `setting` would permit it; where nothing would, both are empty.

    `sent` is true if what was refused is a redirect, since the request before it may have been acted on.
    """

    def __init__(self, reason: str, setting: str = "", entry: str = "", sent: bool = False) -> None:
        super().__init__(reason)
        self.setting = setting
        self.entry = entry
        self.sent = sent

    def advice(self, connector: str) -> str:
        """The sentence, with a space before it, that says how to permit the request. It is empty if nothing would."""
        return f" To permit it, add {self.entry} to connectors.{connector}.{self.setting}." if self.setting else ""


class Unsendable(ValueError):
    """HTTP cannot carry the request, so nothing was sent."""


class Unanswered(Exception):
    """The network or the server failed. `sent` says whether the request may have been acted on."""

    def __init__(self, reason: str, sent: bool = True) -> None:
        super().__init__(reason)
        self.sent = sent


class ConnectFailed(Unanswered):
    """No connection could be opened.

    `detail` is a clause that gives the cause in the system's words. It may name an address, so it is shown only for an
    origin that the operator configured.
    """

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(reason, sent=False)
        self.detail = detail


class TooLarge(Exception):
    """The reply passed its size limit, and was not read further."""
