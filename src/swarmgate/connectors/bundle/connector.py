"""The connector that loads a bundle and runs each call in the isolate of the caller's share."""

import asyncio
from dataclasses import replace

from swarmgate.config.connectors import BundleConfig
from swarmgate.config.units import show_size
from swarmgate.connectors.base import (
    PING,
    ConnectionLost,
    Connector,
    ConnectorContext,
    ConnectorListing,
    NotSent,
    ReplyTooLarge,
    Request,
)
from swarmgate.connectors.bundle.contract import BundleContract, error_result, prompt_result
from swarmgate.connectors.bundle.fusion import read_fusion
from swarmgate.connectors.bundle.isolates import IsolateHandle, Share, ShareStore
from swarmgate.connectors.bundle.native import read_native
from swarmgate.connectors.output import cut
from swarmgate.protocol.jsonrpc import INTERNAL_ERROR, INVALID_PARAMS, Json, RpcError
from swarmgate.protocol.refusal import Code, Refusal
from swarmgate.sandbox.bundle import Bundle
from swarmgate.sandbox.faults import Cause, HandlerError, SandboxFault
from swarmgate.sandbox.isolate import Isolate
from swarmgate.storage.saved import UnusableFile
from swarmgate.tasks import Tasks

_MAX_ERROR_TEXT = 16 * 1024  # At most this many characters of what a handler throws are shown.
_DIAGNOSIS_TIME = 15  # This many seconds is more than an isolate needs to find out why a call is late.
_ADVICE = {
    Cause.WAITING: (Code.SANDBOX_TIMEOUT, "A service that it calls is slow. Try once more in a moment."),
    Cause.UNSETTLED: (Code.SANDBOX_TIMEOUT, "That is a fault in the connector. Do not retry; tell a person."),
    Cause.COMPUTING: (Code.SANDBOX_TIMEOUT, "The same input will do the same again. Ask for less work at once."),
    Cause.MEMORY: (Code.SANDBOX_MEMORY, "The same input will do the same again. Ask for less data at once."),
}


class BundleConnector(Connector):
    config: BundleConfig

    def __init__(self, name: str, config: BundleConfig, context: ConnectorContext) -> None:
        super().__init__(name, config, context)
        self.deployed: Bundle | None = None  # If this is set before the first call, it is used instead of the file.
        self._current: tuple[Bundle, BundleContract] | None = None
        self._shares = ShareStore(name, context.config.limits.bundle_states)
        self._alive: set[IsolateHandle] = set()
        self._loading = asyncio.Lock()
        self._tasks = Tasks()

    @property
    def extra_time(self) -> float:
        return self.context.limits.isolate_boot + _DIAGNOSIS_TIME

    @property
    def current_bundle(self) -> Bundle | None:
        """The bundle that serves, once one has been loaded."""
        return self._current[0] if self._current else None

    async def listing(self) -> ConnectorListing:
        bundle, contract = await self._loaded()
        return replace(contract.listing, credentials=tuple(contract.credentials), bundle=bundle.hash)

    async def _loaded(self) -> tuple[Bundle, BundleContract]:
        if self._current is None:
            async with self._loading:
                if self._current is None:
                    bundle = self.deployed or self._read_file()
                    self.switch(bundle, await self.inspect(bundle))
        assert self._current
        return self._current

    def _read_file(self) -> Bundle:
        path, limit = self.context.config.path(self.config.bundle), self.context.config.limits.bundle_size
        try:
            with path.open("rb") as file:
                source = file.read(limit + 1)
        except OSError as error:
            absent = isinstance(error, FileNotFoundError)
            advice = f"; to build one from source, run: swarmgate deploy {self.name} PATH" if absent else ""
            raise NotSent(f"cannot read its bundle {path}: {error.strerror}{advice}") from None
        if len(source) > limit:
            raise NotSent(f"has a bundle larger than {show_size(limit)} (limits.bundle_size)")
        return Bundle(source)

    async def inspect(self, bundle: Bundle) -> BundleContract:
        """Boot a bundle in an isolate of its own, and read what it offers. Raise `NotSent` if that fails."""
        try:
            bundle.source.decode()
        except UnicodeDecodeError as error:
            raise NotSent(f"has a script that is not UTF-8 (at byte {error.start}); save it as UTF-8") from None
        handle = self._new_handle(bundle, Share())
        try:
            async with handle as isolate:
                definition = isolate.definition
        except SandboxFault as fault:
            raise NotSent(str(fault)) from None
        finally:
            await handle.close()
        try:
            if bundle.is_fusion:
                contract = await asyncio.to_thread(read_fusion, definition, self.name if self.config.prefix else None)
            else:
                contract = await asyncio.to_thread(read_native, definition)
        except ValueError as error:
            raise NotSent(f"has a definition that is not valid: {error}") from None
        except RecursionError:
            raise NotSent("has a definition that is nested too deeply") from None
        contract.listing.problems.extend(
            f"it requires the secret {key} ({label or 'no label'}); add it to connectors.{self.name}.secrets"
            for key, label in contract.credentials.items()
            if key not in self.config.secrets
        )
        return contract

    def switch(self, bundle: Bundle, contract: BundleContract) -> None:
        """Send new calls to this bundle, which inherits the state. Running calls finish on the old one."""
        self._current = bundle, contract
        self._shares.retire()

    def _new_handle(self, bundle: Bundle, share: Share) -> IsolateHandle:
        self._alive = {each for each in self._alive if not each.closing}
        self._alive.add(handle := IsolateHandle(self, self.config, bundle, share, self._tasks))
        return handle

    async def request(self, request: Request) -> Json:
        """A write's change to the state is on disk before its answer is given. A query does not wait for the disk."""
        states = self.context.bundle_states
        try:
            if self._shares.saved is None:
                self._shares.restore(await states.of(self.name, self.config))
            if not request.is_query:
                await states.require_writable()
        except UnusableFile as error:
            raise error.refusal() from None
        try:
            while (result := await self._try_to_run(request)) is None:
                pass
        finally:
            if not request.is_query:
                await states.save()
        if not request.is_query:
            try:
                await states.require_writable()
            except UnusableFile as error:
                raise _not_kept(self.name, f"the gateway cannot write the file {error.file_name}") from None
        return result

    async def _try_to_run(self, request: Request) -> Json | None:
        """Return None, with nothing sent, if another isolate had the state and the call must look for one again."""
        bundle, contract = self._current or await self._loaded()
        name = request.agent.share(self.config.sharing or "shared")
        share, booted = self._shares.get(name) or Share(), False
        # An isolate that another connector started, before or after a reload, is not reused.
        if share.serving and share.serving not in self._alive:
            share.retire()
        if not share.serving and (earlier := share.finishing):
            await earlier.drained.wait()
            return None
        handle = share.serving or self._new_handle(bundle, share)
        self._shares.touch(name, share)
        try:
            async with handle as isolate:
                if handle.is_outdated:
                    handle.evict()
                    return None
                booted = True
                result = await self._answer(request, contract, isolate)
                if handle.lost_change and not request.is_query:
                    raise _not_kept(self.name, "another version of it changed the state first")
                return result
        except SandboxFault as fault:
            raise _error_for(self.name, fault, request.is_query) if booted else NotSent(str(fault)) from None
        except HandlerError as thrown:
            message = str(thrown)
            if len(message) > _MAX_ERROR_TEXT:
                message = cut(await request.caller.mask_error(message), _MAX_ERROR_TEXT)
            if thrown.code == Code.OUTCOME_UNKNOWN and not request.is_query:
                raise ConnectionLost(f"did not finish. {message.rstrip('.')}") from None
            if thrown.code in (Code.EGRESS_DENIED, Code.OUTCOME_UNKNOWN):
                raise Refusal(Code.EGRESS_DENIED, message, "Do not retry. Tell a person.") from None
            if request.method != "tools/call":
                raise RpcError(INTERNAL_ERROR, message) from None
            return error_result(message)
        finally:
            if self._shares.get(name) is share:  # The share may have been released during the call.
                self._shares.touch(name, share)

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
        self.context.bundle_states.release(share)

    def refresh_credentials(self) -> None:
        self._shares.retire()

    async def close(self) -> None:
        await asyncio.gather(*(handle.close() for handle in self._alive))
        await self._tasks.wait()


def _not_kept(connector: str, cause: str) -> Refusal:
    """Return the answer to a write that has run, but whose change to the state cannot be promised."""
    return Refusal(
        Code.OUTCOME_UNKNOWN,
        f"The connector {connector} ran the call, but a change to its state may be lost, as {cause}.",
        "Read the current state before you repeat the call.",
    )


def _error_for(connector: str, fault: SandboxFault, is_query: bool) -> Exception:
    """Return the error for a call that the sandbox stopped. A refusal names the cause and what to do about it."""
    if fault.cause is Cause.TOO_LARGE:
        return ReplyTooLarge(str(fault))
    if fault.cause not in _ADVICE:
        return ConnectionLost(str(fault))
    code, advice = _ADVICE[fault.cause]
    caution = "" if is_query else " It may have done part of its work, so read the current state before repeating it."
    return Refusal(code, f"The connector {connector} {fault}.", advice + caution, details={"cause": fault.cause})
