"""A bundle as a connector."""

import asyncio

from swarmgate.config.connectors import BundleConfig
from swarmgate.config.units import show_size
from swarmgate.connectors.base import PING, Connector, Host, NotSent, Request, Surface
from swarmgate.connectors.bundle.advice import explain
from swarmgate.connectors.bundle.contract import Contract, read_own
from swarmgate.connectors.bundle.dweller import Dweller, Kept
from swarmgate.protocol.jsonrpc import INVALID_PARAMS, Json, RpcError
from swarmgate.protocol.refusal import Code, Refusal, text_block
from swarmgate.sandbox.bundle import Bundle
from swarmgate.sandbox.faults import SandboxFault, Thrown
from swarmgate.tasks import Tasks


class BundleConnector(Connector):
    config: BundleConfig

    def __init__(self, name: str, config: BundleConfig, host: Host) -> None:
        super().__init__(name, config, host)
        self.deployed: Bundle | None = None  # if set before the first call, used instead of the file
        self._current: tuple[Bundle, Contract] | None = None
        self._kept: dict[str, Kept] = {}  # by share
        self._dwellers: dict[str, Dweller] = {}
        self._alive: set[Dweller] = set()
        self._loading = asyncio.Lock()
        self._tasks = Tasks()

    @property
    def current_bundle(self) -> Bundle | None:
        """The bundle that serves, once one has been loaded."""
        return self._current[0] if self._current else None

    async def surface(self) -> Surface:
        return (await self._loaded())[1].surface

    async def _loaded(self) -> tuple[Bundle, Contract]:
        if self._current is None:
            async with self._loading:
                if self._current is None:
                    bundle = self.deployed or self._read_file()
                    self.switch(bundle, await self.inspect(bundle))
        assert self._current
        return self._current

    def _read_file(self) -> Bundle:
        path, most = self.host.config.path(self.config.bundle), self.host.config.limits.bundle_size
        try:
            with path.open("rb") as file:
                source = file.read(most + 1)
        except OSError as error:
            raise NotSent(f"cannot read its bundle {path}: {error.strerror}") from None
        if len(source) > most:
            raise NotSent(f"has a bundle larger than {show_size(most)} (limits.bundle_size)")
        return Bundle(source)

    async def inspect(self, bundle: Bundle) -> Contract:
        """Boot a bundle apart from the one that serves, to read what it offers. Raises `NotSent`."""
        dweller = self._new_dweller(bundle, Kept(self, self.config))
        try:
            async with dweller as isolate:
                return read_own(isolate.definition)
        except SandboxFault as fault:
            raise NotSent(str(fault)) from None
        except ValueError as error:
            raise NotSent(f"has a definition that is not valid: {error}") from None
        finally:
            await dweller.close()

    def switch(self, bundle: Bundle, contract: Contract) -> None:
        """New calls go to this bundle, with the state of the last. Running ones finish where they are."""
        self._current = bundle, contract
        self.refresh_credentials()

    def _new_dweller(self, bundle: Bundle, kept: Kept) -> Dweller:
        self._alive = {each for each in self._alive if each.busy or not each.retired}
        self._alive.add(dweller := Dweller(self, self.config, bundle, kept, self._tasks))
        return dweller

    def _dweller(self, share: str, bundle: Bundle) -> Dweller:
        if (dweller := self._dwellers.get(share)) is None or dweller.retired:
            kept = self._kept.get(share) or self._kept.setdefault(share, Kept(self, self.config))
            dweller = self._dwellers[share] = self._new_dweller(bundle, kept)
        return dweller

    async def request(self, request: Request) -> Json:
        bundle, contract = self._current or await self._loaded()
        name, booted = request.params.get("name", ""), False
        try:
            async with self._dweller(request.agent.share(self.config.sharing or "shared"), bundle) as isolate:
                booted = True
                if request.method == PING:
                    return {}
                if request.method != "tools/call" or (target := contract.tools.get(name)) is None:
                    raise RpcError(INVALID_PARAMS, f"{self.name} has nothing named {name}.")
                arguments = (request.params.get("arguments") or {}) | target.added
                request.caller.sending()
                timeout = self.config.rule_for(name).timeout
                return contract.result(name, await isolate.call("tool", target.name, arguments, request.trace, timeout))
        except SandboxFault as fault:
            raise explain(self.name, fault, request.is_query) if booted else NotSent(str(fault)) from None
        except Thrown as thrown:
            if thrown.code == Code.EGRESS_DENIED:
                raise Refusal(Code.EGRESS_DENIED, f"{thrown}", "Do not retry. Tell a person.") from None
            return {"content": [text_block(str(thrown))], "isError": True}

    def release(self, share: str) -> None:
        for each in [each for each in self._kept if each and (each == share or each.startswith(f"{share}/"))]:
            del self._kept[each]
            if dweller := self._dwellers.pop(each, None):
                dweller.evict()

    def refresh_credentials(self) -> None:
        for dweller in self._dwellers.values():
            dweller.evict()

    async def close(self) -> None:
        await asyncio.gather(*(dweller.close() for dweller in self._alive))
        await self._tasks.wait()
