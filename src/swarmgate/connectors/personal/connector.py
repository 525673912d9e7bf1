"""The connector that passes each request to a connector of its caller's own."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from functools import partial

from swarmgate.auth.oauth.source import TokenSource, owner_of
from swarmgate.auth.tokens import OPERATOR
from swarmgate.auth.vault import LOGIN
from swarmgate.config.connectors import ConnectorConfig
from swarmgate.connectors.base import (
    CONNECTION_LOST,
    PING,
    Agent,
    CallerRefused,
    Connector,
    ConnectorContext,
    ConnectorError,
    ConnectorListing,
    ConnectorNotification,
    NeedsLogin,
    NotSent,
    Request,
)
from swarmgate.connectors.personal.hiding import HidingCaller, TokenIndex, hidden_in
from swarmgate.protocol import eras
from swarmgate.protocol.jsonrpc import Json, RpcError
from swarmgate.protocol.refusal import Code, Refusal
from swarmgate.tasks import Tasks

Build = Callable[[str, ConnectorConfig, ConnectorContext], Connector]


class LoginRequired(CallerRefused):
    def refusal(self, connector: str) -> Refusal:
        recovery = "Log in with gateway__login, and then try again."
        return Refusal(Code.LOGIN_REQUIRED, f"You are not logged in to {connector}.", recovery)


@dataclass(eq=False)
class _Person:
    """What is kept for one person who is logged in."""

    connector: Connector
    source: TokenSource
    since: float | None
    resources: list[Json] | None = None  # These are known once the person's listing has been read.
    fresh_until: float = 0.0
    reading: asyncio.Lock = field(default_factory=asyncio.Lock)


class PersonalConnector(Connector):
    """Its own listing and its probes are sent without a token. A person's login serves only that person's requests."""

    def __init__(self, name: str, config: ConnectorConfig, context: ConnectorContext, build: Build) -> None:
        super().__init__(name, config, context)
        self._build = build
        self._public = build(name, config, replace(context, announce=self._hear_public))
        self._public_listing: ConnectorListing | None = None
        self._people: dict[str, _Person] = {}
        # This is given a token's id with each listing that is read for it, and with None when its login ends.
        self.on_listing: Callable[[str, ConnectorListing | None], None] = lambda token_id, listing: None
        self._index = TokenIndex()
        self._closing = Tasks()
        self._is_following = False

    def _current(self, connector: Connector) -> Connector:
        """Give one of its connectors the settings that a reload may have given to this one."""
        connector.config, connector.context.config = self.config, self.context.config
        return connector

    def token_source(self) -> TokenSource:
        source = self._current(self._public).token_source()
        assert source
        return source

    def _follow_vault(self) -> None:
        if not self._is_following:
            source, self._is_following = self.token_source(), True
            self.context.vault.on_change.append(self._login_changed)
            for _, token_id in filter(None, map(owner_of, self.context.vault.names(f"{LOGIN}{self.name}:"))):
                self._index.replace(token_id, source.of_person(token_id).secrets)

    def _login_changed(self, entry: str) -> None:
        connector, token_id = owner_of(entry) or ("", "")
        if connector != self.name:
            return
        with suppress(ConnectorError):
            source, person = self.token_source().of_person(token_id), self._people.get(token_id)
            self._index.replace(token_id, source.secrets)
            if person and person.since == source.since:
                return  # The login is the same one, with a renewed token.
            if person:  # A new login may be to another account, so nothing of the old one is kept.
                self._drop(token_id)
            for method in eras.LIST_CHANGES.values():
                self.context.announce(ConnectorNotification(self.name, token_id, method, {}))

    def _drop(self, token_id: str) -> None:
        if person := self._people.pop(token_id, None):
            person.connector.context.announce = lambda notice: None
            self._closing.spawn(person.connector.close())
            self.on_listing(token_id, None)

    def _person(self, token_id: str) -> _Person | None:
        """What is kept for a person who is logged in."""
        if person := self._people.get(token_id):
            self._current(person.connector)
            return person if person.source.has_login else None
        self._follow_vault()
        if not (source := self.token_source().of_person(token_id)).has_login:
            return None
        hide, shared = partial(self._hide, source), self.context
        context = replace(
            shared,
            oauth=shared.oauth.of_person(token_id),
            announce=partial(self._hear, token_id),
            scrub=lambda text: shared.scrub(hide(text)),
            mask=lambda connector, text: shared.mask(connector, hide(text)),
        )
        person = self._people[token_id] = _Person(self._build(self.name, self.config, context), source, source.since)
        person.connector.lost_state = self.lost_state
        person.connector.share_description(self._public)
        return person

    def _hide(self, source: TokenSource, text: str) -> str:
        return self._index.hide(source.hide_own(text))

    def _hear_public(self, notice: ConnectorNotification) -> None:
        """Announce through its own context as it is now, which falls silent once the connector is replaced."""
        self.context.announce(notice)

    def _hear(self, token_id: str, notice: ConnectorNotification) -> None:
        """Pass on a notification from a person's session, which nobody else may hear."""
        person = self._people[token_id]
        if notice.method == CONNECTION_LOST or notice.method in eras.LIST_CHANGES.values():
            person.fresh_until = 0.0
        if notice.method != CONNECTION_LOST:
            params = hidden_in(notice.params, partial(self._hide, person.source))
            self.context.announce(replace(notice, share=notice.share or token_id, params=params))

    def is_logged_in(self, token_id: str) -> bool:
        return self._person(token_id) is not None

    async def find_login(self, token_id: str) -> bool:
        """Whether a person is logged in, even if they did so on another replica a moment ago."""
        if not self.is_logged_in(token_id):
            await self.token_source().of_person(token_id).reload()
        return self.is_logged_in(token_id)

    async def listing(self) -> ConnectorListing:
        """What it lists without a login, after which the command line's own listing is read for `check` and `lock`."""
        self._follow_vault()
        source, failure = self.token_source(), None
        source.was_answered = False
        try:
            public = await self._current(self._public).listing()
        except ConnectorError as error:
            failure = None if source.was_answered else error
        else:
            if public != self._public_listing:  # People's listings hold a part of it.
                for person in self._people.values():
                    person.fresh_until = 0.0
            self._public_listing = public
        with suppress(ConnectorError, Refusal):
            await self.list_for(OPERATOR.id)
        if self._public_listing:
            return self._public_listing
        if failure and all(each.resources is None for each in self._people.values()):
            raise failure
        raise NeedsLogin(f"lists nothing without a login; to check or lock its tools, run: swarmgate login {self.name}")

    def is_listed_for(self, token_id: str) -> bool:
        """Whether the person is logged in, and `list_for` would have nothing to do."""
        person = self._people.get(token_id)
        return person is not None and self.context.clock.now() < person.fresh_until and person.source.has_login

    async def list_for(self, token_id: str) -> None:
        """Read a person's own listing if it is due. A failure leaves their last one in place, if they have one."""
        if (person := self._person(token_id)) is None:
            return
        async with person.reading:
            if (now := self.context.clock.now()) < person.fresh_until:
                return
            try:
                listing = await person.connector.listing()
            except ConnectorError as error:
                if person.resources is None:
                    raise self._own_failure(person, error) from None
                person.fresh_until = now + self.context.limits.pause_min
                return
            if self._people.get(token_id) is person:  # The login may have ended meanwhile.
                person.fresh_until = now + self.context.limits.list_age
                self._report(token_id, person, listing)

    def _report(self, token_id: str, person: _Person, listing: ConnectorListing) -> None:
        """Pass a listing on with the public resources and instructions, so that a person's own reach no lockfile."""
        public = self._public_listing or ConnectorListing()
        parts = {each.name: getattr(listing, each.name) for each in fields(listing)}
        parts = hidden_in(parts, partial(self._hide, person.source))
        person.resources = parts["resources"]
        parts |= {"resources": public.resources, "instructions": public.instructions}
        parts |= {"credentials": listing.credentials, "hosts": listing.hosts, "changes_unseen": public.changes_unseen}
        self.on_listing(token_id, ConnectorListing(**parts))

    def _own_failure(self, person: _Person, error: ConnectorError) -> ConnectorError:
        """The error for a request that failed before it ran. It does not count against the connector's health."""
        if not person.source.has_login:
            return LoginRequired("needs a login")
        return error if isinstance(error, CallerRefused) else CallerRefused(self._hide(person.source, str(error)))

    async def request(self, request: Request) -> Json:
        if (person := self._person(request.agent.token_id)) is None:
            raise LoginRequired("needs a login")
        if request.method == PING:
            await self.list_for(request.agent.token_id)
        hide = partial(self._hide, person.source)
        request.caller = HidingCaller(request.caller, hide)
        try:
            result: Json = hidden_in(await person.connector.request(request), hide)
        except RpcError as error:
            raise RpcError(error.code, hide(error.message), hidden_in(error.data, hide)) from None
        except ConnectorError as error:
            if isinstance(error, NotSent) and not error.was_redirected:
                raise self._own_failure(person, error) from None
            error.args = (hide(str(error)),)
            raise
        return result

    async def probe(self, is_failing: bool) -> bool:
        source = self.token_source()
        source.was_answered = False
        try:
            return await self._public.probe(is_failing)
        except ConnectorError:
            if source.was_answered:  # Refusing a request without a token shows that it is there.
                return True
            raise

    async def own_resources(self, agent: Agent) -> list[Json] | None:
        person = self._people.get(agent.token_id)
        if person is None or person.resources is None:
            return None
        own = await person.connector.own_resources(agent)
        return person.resources if own is None else hidden_in(own, partial(self._hide, person.source))

    async def watch(self, agent: Agent, uri: str) -> None:
        if (person := self._person(agent.token_id)) is None:
            raise LoginRequired().refusal(self.name)
        await self.list_for(agent.token_id)  # This learns the server's era, which decides the agent's share.
        await person.connector.watch(agent, uri)

    def unwatch(self, agent: Agent, uri: str) -> None:
        if person := self._people.get(agent.token_id):
            person.connector.unwatch(agent, uri)

    def release(self, share: str) -> None:
        token_id, has_label, _ = share.partition("/")
        if not has_label:
            self._drop(token_id)
        elif person := self._people.get(token_id):
            person.connector.release(share)

    def refresh_credentials(self) -> None:
        self._public.refresh_credentials()
        source = None
        with suppress(ConnectorError):
            source = self.token_source()
        for token_id, person in list(self._people.items()):
            if source and source.of_person(token_id) is person.source:
                person.connector.refresh_credentials()
            else:  # The secret was part of the upstream's URL.
                self._drop(token_id)

    async def close(self) -> None:
        with suppress(ValueError):
            self.context.vault.on_change.remove(self._login_changed)
        await asyncio.gather(self._public.close(), *(each.connector.close() for each in self._people.values()))
        await self._closing.wait()
