"""Why a request gave no reply. A message names hosts, but never a path, a header's value or a resolved address."""


class EgressDenied(Exception):
    """Adding `entry` to `setting` would permit the request. Where nothing would, both are empty.

    `sent` is true if a redirect was refused, since the request before it may have been acted on.
    """

    def __init__(self, reason: str, setting: str = "", entry: str = "", sent: bool = False) -> None:
        super().__init__(reason)
        self.setting = setting
        self.entry = entry
        self.sent = sent


class Unsendable(ValueError):
    """HTTP cannot carry the request."""


class Unanswered(Exception):
    """The network or the server failed. `sent` says whether the request may have been acted on."""

    def __init__(self, reason: str, sent: bool = True) -> None:
        super().__init__(reason)
        self.sent = sent


class TooLarge(Exception):
    """The reply passed its limit, and was not read further."""
