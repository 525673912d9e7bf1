"""The base of the connectors that read a description of an HTTP API once, and then send its requests."""

import asyncio
from abc import abstractmethod
from typing import Generic, TypeVar

from swarmgate.auth.oauth.source import NoToken
from swarmgate.config.connectors import OUTBOUND, RestConfig
from swarmgate.config.egress import EgressRules
from swarmgate.config.units import show_size
from swarmgate.connectors.base import PING, ConnectionLost, Connector, ConnectorContext, NotSent, ReplyTooLarge, Request
from swarmgate.connectors.delegation import delegation_token
from swarmgate.connectors.rest.request import JSON, RequestBuilder
from swarmgate.connectors.rest.results import RestAnswer
from swarmgate.connectors.scopes import insufficient_scope
from swarmgate.egress import CookieStore, EgressDenied, Reply, TooLarge, Unanswered, Unsendable
from swarmgate.egress.outgoing import read_url
from swarmgate.errors import SwarmgateError
from swarmgate.protocol import delegation
from swarmgate.protocol.jsonrpc import INVALID_PARAMS, Json, RpcError
from swarmgate.protocol.refusal import Code, Refusal

Description = TypeVar("Description")

_PROXY_ERRORS = (502, 504)  # These statuses say nothing about what the API itself did.


class RestConnector(Connector, Generic[Description]):
    config: RestConfig

    def __init__(self, name: str, config: RestConfig, context: ConnectorContext) -> None:
        super().__init__(name, config, context)
        self._description: Description | None = None
        self._reading = asyncio.Lock()
        self._describer: RestConnector[Description] | None = None
        self._cookies = CookieStore[Request](lambda request: request.agent.share(config.sharing or "agent"))
        self._last_sent: tuple[str, EgressRules, bool] | None = None  # The flag says that the address is trusted.

    @abstractmethod
    async def read(self) -> Description:
        """Load the description. Raise `SwarmgateError`, with the place of the mistake, if it cannot be used."""

    @abstractmethod
    async def answer(self, description: Description, request: Request) -> Json | None:
        """Answer a request, or return None if it names nothing in the description."""

    def share_description(self, other: Connector) -> None:
        self._describer = other if isinstance(other, RestConnector) else None

    async def description(self) -> Description:
        if self._describer:
            self._description = await self._describer.description()
        async with self._reading:
            if self._description is None:
                try:
                    self._description = await self.read()
                except SwarmgateError as error:
                    raise NotSent(f"cannot be loaded: {error}") from None
            return self._description

    async def request(self, request: Request) -> Json:
        description = self._description or await self.description()
        if request.method == PING:
            return {}
        if request.method == "completion/complete":
            return {"completion": {"values": []}}
        if (result := await self.answer(description, request)) is None:
            raise RpcError(INVALID_PARAMS, f"{self.name} has nothing by that name.")
        return result

    async def probe(self, is_failing: bool) -> bool:
        """Connect to the origin that was called last, or send it `HEAD /` without credentials if it is failing.

        An API has no ping, and may count any request against a quota, so one that works is sent none.
        """
        if not self._last_sent:
            return False
        address, rules, is_trusted = self._last_sent
        try:
            url = read_url(address)
            async with self.context.clock.timeout(self.context.limits.connect_timeout):
                if not is_failing:
                    if is_trusted:
                        await self.context.egress.knock(url)
                    return False
                reply = await self.context.egress.fetch(
                    "HEAD", url.origin(), {}, None, rules=rules, trusted=url if is_trusted else None, redirect="manual"
                )
        except (EgressDenied, Unsendable, TooLarge):
            return False
        except Unanswered as error:
            raise NotSent(f"got no answer, as {error}") from None
        if reply.status in _PROXY_ERRORS:
            raise NotSent(f"got HTTP {reply.status} for a probe")
        return True

    def fill(self, template: str) -> str:
        try:
            return self.context.vault.fill(template)
        except SwarmgateError as error:
            raise NotSent(f"cannot be called, as {error}") from None

    def secret(self, key: str) -> str | None:
        return self.fill(self.config.secrets[key]) if key in self.config.secrets else None

    def rules(self, builder: RequestBuilder) -> EgressRules:
        """Return the egress rules. With credentials, a base URL that the operator did not set must be a listed host."""
        exposed = not builder.trusted and any(getattr(self.config, setting, None) for setting in OUTBOUND)
        return self.config.egress.only_listed() if exposed else self.config.egress

    async def send(self, request: Request, builder: RequestBuilder) -> RestAnswer:
        """Send a request once, or again if its OAuth token was refused.

        Only a query follows a redirect, because following one sends the request again.
        """
        url, rules = builder.url(), self.rules(builder)
        self._last_sent = url, rules, builder.trusted
        headers = {"accept": f"{JSON}, */*;q=0.8", **builder.headers, **request.trace.fields()}
        if token := delegation_token(self.context, self.name, request.claims):
            headers[delegation.HEADER] = token

        async def attempt(credentials: dict[str, str]) -> Reply:
            request.caller.sending()
            return await self.context.egress.fetch(
                builder.method,
                url,
                headers | credentials,
                builder.body,
                rules=rules,
                trusted=url if builder.trusted else None,
                redirect="follow" if request.is_query else "manual",
                make_room=request.caller.make_room,
                cookies=self._cookies,
                call=request,
            )

        try:
            reply = await (oauth.send(attempt) if (oauth := self.token_source()) else attempt({}))
        except NoToken as error:
            raise NotSent(f"cannot be called, as {error}") from None
        except EgressDenied as denied:
            text = f"The gateway refused a request by {self.name}: {denied}.{denied.advice(self.name)}"
            raise Refusal(Code.EGRESS_DENIED, text, "Do not retry. Tell a person.") from None
        except Unsendable as error:
            raise Refusal(
                Code.VALIDATION_ERROR, f"HTTP cannot carry this call: {error}.", "Nothing was sent."
            ) from None
        except Unanswered as error:
            raise (ConnectionLost if error.sent else NotSent)(f"got no answer, as {error}") from None
        except TooLarge:
            limit = show_size(self.context.config.limits.response_size)
            raise ReplyTooLarge(f"got a reply larger than {limit} (limits.response_size)") from None
        if lacking := insufficient_scope(self.name, self.context, reply.status, reply.headers, reply.body):
            raise lacking
        cookies = self._cookies.identifiers(request, reply.url)
        answer = RestAnswer.of(reply, filter(None, [*builder.credentials, token, *cookies]), builder.private_fields())
        if reply.status in _PROXY_ERRORS and not request.is_query:
            raise ConnectionLost(f"got {answer.status}")
        if reply.status < 400 and not answer.succeeded and not request.is_query:
            raise ConnectionLost(f"got {answer.status}, a redirect that was not followed, as a write is sent only once")
        return answer

    def release(self, share: str) -> None:
        self._cookies.release(share)

    def refresh_credentials(self) -> None:
        self._cookies.clear()  # A session cookie would go on speaking for the old credential.

    async def close(self) -> None:
        """Do nothing, since the connections belong to the egress guard."""
