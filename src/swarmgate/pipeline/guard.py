"""The interface of every protection on the call path."""

from collections.abc import Awaitable, Callable

from swarmgate.auth.tokens import Token
from swarmgate.catalogue.backend import Review
from swarmgate.catalogue.entries import CatalogueEntries, CatalogueEntry
from swarmgate.config.models import Config
from swarmgate.connectors.base import Agent, Connector, ConnectorListing
from swarmgate.pipeline.call import Call
from swarmgate.protocol.jsonrpc import Json
from swarmgate.protocol.refusal import Refusal
from swarmgate.protocol.trace import Trace

MayWait = Awaitable[None] | None


class Guard:
    """One protection. Every hook is optional, and one that is not overridden is never called.

    Raising a `Refusal` refuses the call. Any other exception refuses it too, with `INTERNAL_ERROR`. A hook that returns
    `MayWait` can be written with `def` or with `async def`; a plain one saves a coroutine when there is nothing to do.
    A hook that is declared here with `def` and returns anything else cannot wait, and an `async` one stops the start.

    Hooks on the way in run in the order of the list in `app.py`, and `release` runs in reverse.
    """

    def applies_to(self, tool: CatalogueEntry) -> bool:
        """Whether calls of this tool, prompt or resource run the guard's hooks from `authorize` on.

        For a tool, the answer is kept until the tools or the settings change.
        """
        return True

    # These hooks follow one call, in this order.

    def screen(self, call: Call) -> MayWait:
        """Runs first, on every call with a good token. The tool is not known yet, and `call.params` is unchecked.

        It runs a second time if a text in the arguments is converted to another type.
        """
        return None

    def before_resolve(self, call: Call) -> MayWait:
        """Get the catalogue ready for a call that is not of a tool already listed to its caller. Raise to refuse it."""
        return None

    def authorize(self, call: Call) -> MayWait:
        """Runs once `call.tool` is known and the token's scopes permit it. The arguments are still unchecked."""
        return None

    def validate(self, call: Call) -> MayWait:
        """Runs on the arguments as they would be sent, once they fit the schema. Nothing is spent or held yet."""
        return None

    def admit(self, call: Call) -> MayWait:
        """Spend, wait for or lock what the call needs. Whatever is taken here must be given back in `release`."""
        return None

    def recheck(self, call: Call) -> None:
        """Runs just before each attempt to send, since the call may have waited. It cannot wait itself."""

    def on_result(self, call: Call, result: Json) -> Json:
        """Return the connector's result, or one to take its place. It is then masked and cut into pages."""
        return result

    def on_masked(self, call: Call, result: Json) -> Awaitable[Json | None] | None:
        """Add to a tool's masked first page. Write it with `async def`, and return the new page or None to leave it.

        The guard must mask what it adds.
        """
        return None

    def release(self, call: Call, ending: Json | BaseException) -> MayWait:
        """Runs however the call ended, even if `admit` never ran or another guard's `release` failed.

        A call that ended before its tool was known is released by every guard. If `call.unfinished` is set, the
        upstream is still at work. An exception takes the place of the call's answer.

        No timeout covers this hook, since one that was cut short would leave its locks behind. So it should wait only
        for what has a timeout of its own, as the records and the live stores do.
        """
        return None

    async def on_reply(self, call: Call, reply: Json) -> Json:
        """Add to a result, which may word a refusal, after `release` and before the record. Mask what is added."""
        return reply

    def after_record(self, call: Call) -> MayWait:
        """Runs once the reply is recorded, and before it is sent. It is too late to refuse: a failure is logged."""
        return None

    # These hooks cover what is not a call.

    def refusal(self, token_id: str, connector: str | None = None) -> Refusal | None:
        """Why this token may have nothing at all from the connector, or from the gateway, right now.

        It is asked for notifications, subscriptions, later pages and stored tasks, and often for running calls, which a
        refusal ends. It must be quick. New calls do not ask it, so raise the same refusal in `screen` or `authorize`.
        """
        return None

    async def screen_input(self, token: Token, sent: object, trace: Trace | None) -> Refusal | None:
        """Judge what would reach a connector outside a call's request: a client's answer, or a subscription's URI."""
        return None

    def before_notification(self, agent: Agent, connector: str) -> Callable[[], Awaitable[None]] | None:
        """Return what must run before an agent subscribes, or hears anything but a list change outside a call.

        A `Refusal` from that refuses the subscription or drops the notification.
        """
        return None

    def review_listing(self, connector: Connector, listing: ConnectorListing) -> Review:
        """Decide what agents may be shown of a connector's listing. It runs whenever that or the settings change."""
        return Review(listing)

    def prepare_tools(self, connector: Connector, entries: CatalogueEntries) -> None:
        """Annotate or remove a connector's entries before they are listed."""

    # These hooks follow the life of the gateway.

    def configure(self, config: Config) -> None:
        """Runs at the start, and with each new configuration, which is already recorded and cannot be turned down.

        If it fails, every call is refused until a later configuration succeeds.
        """

    async def load(self) -> None:
        """Read what the guard has stored. It runs at the start, and when a replica may have missed a change."""

    def start(self) -> None:
        """Begin background work. It runs when the gateway starts to serve, and not for a command that only reads."""

    async def sweep(self) -> None:
        """Drop what has expired. It runs every `limits.sweep_interval`, and a failure is logged."""

    async def forget(self, agent: Agent) -> None:
        """Drop what is kept for an agent that has said that it is done."""

    def is_at_work(self) -> bool:
        """Whether it still watches over a call that has been answered. A shutdown waits for that as for a call."""
        return False

    async def close(self) -> None:
        """Runs at shutdown, in reverse order, after the last call has ended."""
