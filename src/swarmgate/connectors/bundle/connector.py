"""A bundle as a connector."""

import asyncio
from dataclasses import replace

from swarmgate.config.connectors import BundleConfig
from swarmgate.config.units import show_size
from swarmgate.connectors.base import PING, Connector, ConnectorContext, ConnectorListing, NotSent, Request
from swarmgate.connectors.bundle.contract import BundleContract, failure, prompt_result
from swarmgate.connectors.bundle.fusion import read_fusion
from swarmgate.connectors.bundle.isolate_handle import IsolateHandle
from swarmgate.connectors.bundle.native import read_own
from swarmgate.connectors.bundle.refusals import explain
from swarmgate.connectors.bundle.shares import Share, Shares
from swarmgate.connectors.output import cut
from swarmgate.protocol.jsonrpc import INTERNAL_ERROR, INVALID_PARAMS, Json, RpcError
from swarmgate.protocol.refusal import Code, Refusal
from swarmgate.sandbox.bundle import Bundle
from swarmgate.sandbox.faults import SandboxFault, Thrown
from swarmgate.sandbox.isolate import Isolate
from swarmgate.tasks import Tasks

_ERROR_TEXT = 16 * 1024  # The characters that are shown of what a handler throws.
_DIAGNOSIS = 15  # seconds; more than an isolate takes to find out why a call is late


class BundleConnector(Connector):
    config: BundleConfig

    def __init__(self, name: str, config: BundleConfig, host: ConnectorContext) -> None:
        super().__init__(name, config, host)
        self.grace = host.config.limits.isolate_boot + _DIAGNOSIS
        self.deployed: Bundle | None = None  # if set before the first call, used instead of the file
        self._current: tuple[Bundle, BundleContract] | None = None
        self._shares = Shares(name, host.config.limits.bundle_states)
        self._alive: set[IsolateHandle] = set()
        self._loading = asyncio.Lock()
        self._tasks = Tasks()

    @property
    def current_bundle(self) -> Bundle | None:
        """The bundle that serves, once one has been loaded."""
        return self._current[0] if self._current else None

    async def surface(self) -> ConnectorListing:
        bundle, contract = await self._loaded()
        return replace(contract.surface, credentials=tuple(contract.credentials), bundle=bundle.hash)

    async def _loaded(self) -> tuple[Bundle, BundleContract]:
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
            absent = isinstance(error, FileNotFoundError)
            advice = f"; to build one from source, run: swarmgate deploy {self.name} PATH" if absent else ""
            raise NotSent(f"cannot read its bundle {path}: {error.strerror}{advice}") from None
        if len(source) > most:
            raise NotSent(f"has a bundle larger than {show_size(most)} (limits.bundle_size)")
        return Bundle(source)

    async def inspect(self, bundle: Bundle) -> BundleContract:
        """Boot a bundle apart from the one that serves, to read what it offers. Raises `NotSent`."""
        try:
            bundle.source.decode()
        except UnicodeDecodeError as error:
            raise NotSent(f"has a script that is not UTF-8 (at byte {error.start}); save it as UTF-8") from None
        dweller = self._new_dweller(bundle, Share())
        try:
            async with dweller as isolate:
                definition = isolate.definition
        except SandboxFault as fault:
            raise NotSent(str(fault)) from None
        finally:
            await dweller.close()
        try:
            contract = await asyncio.to_thread(read_fusion if bundle.is_fusion else read_own, definition)
        except ValueError as error:
            raise NotSent(f"has a definition that is not valid: {error}") from None
        except RecursionError:
            raise NotSent("has a definition that is nested too deeply") from None
        contract.surface.problems.extend(
            f"it requires the secret {key} ({label or 'no label'}); add it to connectors.{self.name}.secrets"
            for key, label in contract.credentials.items()
            if key not in self.config.secrets
        )
        return contract

    def switch(self, bundle: Bundle, contract: BundleContract) -> None:
        """New calls go to this bundle, with the state of the last. Running ones finish where they are."""
        self._current = bundle, contract
        self._shares.retire()

    def _new_dweller(self, bundle: Bundle, share: Share) -> IsolateHandle:
        self._alive = {each for each in self._alive if not each.closing}
        self._alive.add(dweller := IsolateHandle(self, self.config, bundle, share, self._tasks))
        return dweller

    async def request(self, request: Request) -> Json:
        bundle, contract = self._current or await self._loaded()
        name = request.agent.share(self.config.sharing or "shared")
        share, booted = self._shares.get(name) or Share(), False
        if share.serving and share.serving not in self._alive:  # it is of the other side of a reload
            share.retire()
        dweller = share.serving or self._new_dweller(bundle, share)
        self._shares.used(name, share)
        try:
            async with dweller as isolate:
                booted = True
                return await self._answer(request, contract, isolate)
        except SandboxFault as fault:
            raise explain(self.name, fault, request.is_query) if booted else NotSent(str(fault)) from None
        except Thrown as thrown:
            said = str(thrown)
            if len(said) > _ERROR_TEXT:
                said = cut(await request.caller.mask_error(said), _ERROR_TEXT)
            if thrown.code == Code.EGRESS_DENIED:
                raise Refusal(Code.EGRESS_DENIED, said, "Do not retry. Tell a person.") from None
            if request.method != "tools/call":
                raise RpcError(INTERNAL_ERROR, said) from None
            return failure(said)
        finally:
            if self._shares.get(name) is share:  # unless it was released meanwhile
                self._shares.used(name, share)

    async def _answer(self, request: Request, contract: BundleContract, isolate: Isolate) -> Json:
        name, arguments = request.params.get("name", ""), request.params.get("arguments") or {}
        if request.method == "tools/call" and (target := contract.tools.get(name)):
            request.caller.sending()
            timeout = self.config.rule_for(name).timeout
            value = await isolate.call("tool", target.name, arguments | target.added, request.trace, timeout)
            return contract.tool_result(target, value)
        if request.method == "prompts/get" and (prompt := contract.prompt(name)):
            if missing := [a["name"] for a in prompt["arguments"] if a["required"] and a["name"] not in arguments]:
                raise RpcError(INVALID_PARAMS, f"The prompt {name} needs a value for {', '.join(missing)}.")
            request.caller.sending()
            return prompt_result(name, await isolate.call("prompt", name, arguments, request.trace))
        if request.method == "completion/complete":
            return {"completion": {"values": []}}
        if request.method == PING:
            return {}
        raise RpcError(INVALID_PARAMS, f"{self.name} has nothing named {name}.")

    def take_over(self, old: Connector) -> None:
        if isinstance(old, BundleConnector) and (old.config.sharing or "shared") == (self.config.sharing or "shared"):
            self._shares = old._shares

    def release(self, share: str) -> None:
        self._shares.release(share)

    def refresh_credentials(self) -> None:
        self._shares.retire()

    async def close(self) -> None:
        await asyncio.gather(*(dweller.close() for dweller in self._alive))
        await self._tasks.wait()
