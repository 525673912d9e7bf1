"""Refuses a caller who has no login with the way to get one, and offers the tool `gateway__login`."""

from contextlib import suppress

from swarmgate.auth.login_links import Derive, login_link
from swarmgate.auth.oauth.source import is_per_person
from swarmgate.auth.scopes import Scopes
from swarmgate.auth.tokens import ANONYMOUS, OPERATOR
from swarmgate.catalogue.backend import Backend
from swarmgate.catalogue.catalogue import Catalogue
from swarmgate.catalogue.entries import CatalogueEntry
from swarmgate.clock import Clock
from swarmgate.config.models import Config
from swarmgate.connectors.base import CallerRefused, ConnectorError
from swarmgate.connectors.personal.connector import PersonalConnector
from swarmgate.pipeline.builtin_tools import BuiltinTool, BuiltinTools, builtin_entry
from swarmgate.pipeline.call import UNRESOLVED, Call
from swarmgate.pipeline.guard import Guard, MayWait
from swarmgate.pipeline.refusals import unavailable
from swarmgate.pipeline.resolve import MAX_NAME, look_up, requested_entry
from swarmgate.protocol import eras, uris
from swarmgate.protocol.jsonrpc import Json, RpcError
from swarmgate.protocol.refusal import Code, Refusal, busy, text_block
from swarmgate.protocol.tool_names import SEPARATOR

_ENTRY = builtin_entry("gateway__login", {"connector": {"type": "string", "description": "Its name."}})
_KEY = "swarmgate-login"
_POLL = 0.5  # While a person logs in, the login is looked for this often, in seconds.


class LoginGuard(Guard):
    def __init__(self, catalogue: Catalogue, tools: BuiltinTools, derive: Derive, clock: Clock) -> None:
        self._catalogue, self._derive, self._clock = catalogue, derive, clock
        tools.add(BuiltinTool(_ENTRY, self._run_tool, self._describe))

    def configure(self, config: Config) -> None:
        self._config = config
        self._names = [name for name, each in config.connectors.items() if is_per_person(each)]

    def applies_to(self, tool: CatalogueEntry) -> bool:
        return tool.connector in self._names

    def before_resolve(self, call: Call) -> MayWait:
        """Read the caller's own listing first, so that the call is judged by their own definition of what it names."""
        if not self._names:
            return None
        (kind, name), scopes = requested_entry(call), call.token.scopes
        if not isinstance(name, str) or len(name) > MAX_NAME:
            return None
        if entry := look_up(call, self._catalogue, kind, name):
            owner = entry.connector if scopes.allows(entry.scope_name) else None
        elif kind == "resource":
            owner = uris.split(name)[0]
        else:
            owner = name.partition(SEPARATOR)[0] if scopes.allows(name) else None
        connector = self._offered(scopes).get(owner or "")
        if connector is None or connector.is_listed_for(call.token.id):
            return None
        call.tool = entry or UNRESOLVED  # A refusal is filed under it.
        return self._log_in(call, connector)

    def authorize(self, call: Call) -> MayWait:
        if call.backend and (connector := call.backend.personal) and not connector.is_listed_for(call.token.id):
            return self._admit(call, call.backend, connector)
        return None

    async def _admit(self, call: Call, backend: Backend, connector: PersonalConnector) -> None:
        """The call's guards were chosen by the listing that it was found in, which must still be the caller's."""
        found_in = backend.view_for(call.token.id)
        await self._log_in(call, connector)
        if backend.view_for(call.token.id) is not found_in and requested_entry(call)[0] != "resource":
            raise busy(f"What {connector.name} lists to you changed while this call waited.")

    async def _log_in(self, call: Call, connector: PersonalConnector, may_ask: bool = True) -> None:
        """Return once the caller is logged in and has a listing of their own."""
        if refusal := self._catalogue.refusal(call.token.id, connector.name):
            raise refusal
        try:
            if not (await connector.find_login(call.token.id) or (may_ask and await self._elicit(call, connector))):
                raise self._refusal(call, connector.name)
            if backend := self._catalogue.backends.get(connector.name):
                await backend.list_for(call.token.id)
        except CallerRefused as error:
            refusal = error.refusal(connector.name)
            raise self._refusal(call, connector.name) if refusal.code is Code.LOGIN_REQUIRED else refusal from None
        except ConnectorError as error:
            raise unavailable(connector.name, str(error)) from None

    def _link(self, call: Call, connector: str) -> str | None:
        return login_link(self._config, self._derive, self._clock.now(), connector, call.token.id)

    async def _elicit(self, call: Call, connector: PersonalConnector) -> bool:
        """Have the client open the link, and wait for the login. Accepting only means that the link was opened."""
        link = self._link(call, connector.name)
        params = {"mode": "url", "message": f"Log in to {connector.name}, so that your agent acts there as you."}
        request = {"method": "elicitation/create", "params": params | {"url": link}}
        if link is None or eras.missing_capabilities({_KEY: request}, call.capabilities):
            return False
        with call.waiting(), suppress(RpcError, TimeoutError):
            async with self._clock.timeout(self._config.limits.input_wait):
                answer = (await call.client.ask({_KEY: request})).get(_KEY)
                while isinstance(answer, dict) and answer.get("action") == "accept":
                    if await connector.find_login(call.token.id):
                        return True
                    await self._clock.sleep(_POLL)
        return False

    def _refusal(self, call: Call, connector: str) -> Refusal:
        if link := self._link(call, connector):
            how = f"Ask the person to open {link} in their browser. It works once, and only for them."
        elif call.token.id == ANONYMOUS.id:
            how = "A caller without a token cannot log in. Ask a person for a token."
        else:
            # Masking would hide an id that came straight after the option.
            whose = "" if call.token.id == OPERATOR.id else f" --token NAME (where NAME is {call.token.id})"
            how = f"Ask a person to run: swarmgate login {connector}{whose}"
        message = f"You are not logged in to {connector}, where each person acts as themselves. Nothing was changed."
        call.state[LoginGuard] = refusal = Refusal(Code.LOGIN_REQUIRED, message, f"Call again after the login. {how}")
        return refusal

    def release(self, call: Call, ending: Json | BaseException) -> MayWait:
        """Say how to log in, if a login ended during the call or an unknown name may be known to those who have one."""
        if isinstance(ending, Refusal):
            if ending.code is Code.LOGIN_REQUIRED and LoginGuard not in call.state and call.backend:
                raise self._refusal(call, call.tool.connector)
        elif call.tool is UNRESOLVED and self._names and isinstance(ending, RpcError):
            name = call.params.get("name")
            if isinstance(name, str) and SEPARATOR not in name:  # `before_resolve` cannot tell whose such a name is.
                for connector in self._offered(call.token.scopes).values():
                    if not (connector.config.prefix or connector.is_listed_for(call.token.id)):
                        return self._log_in(call, connector, may_ask=False)
        return None

    def _offered(self, scopes: Scopes) -> dict[str, PersonalConnector]:
        return self._catalogue.personal(scopes) if self._names else {}

    def _describe(self, scopes: Scopes) -> str | None:
        if not (names := self._offered(scopes)):
            return None
        return f"Log the person in to a connector, whose tools may be missing until then: {', '.join(names)}."

    async def _run_tool(self, call: Call) -> Json:
        offered = self._offered(call.token.scopes)
        if (connector := offered.get(call.arguments["connector"])) is None:
            choice = f"These need one: {', '.join(offered) or 'none'}."
            raise Refusal(Code.VALIDATION_ERROR, "No connector of that name needs a login from you.", choice)
        await self._log_in(call, connector)
        return {"content": [text_block(f"You are logged in to {connector.name}. List the tools to see what it has.")]}
