"""The one path by which a running gateway takes on another configuration.

prepare, where anything may be refused > record > switch, with no pause in it > old connectors finish their calls
"""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from hashlib import file_digest
from typing import TYPE_CHECKING

from swarmgate.auth.tokens import ANONYMOUS
from swarmgate.catalogue.backend import Backend
from swarmgate.catalogue.listeners import Listener
from swarmgate.catalogue.maskers import Maskers
from swarmgate.config.changes import differing, needs_new_connector, overwrite, own_copy, reachable
from swarmgate.config.models import Config
from swarmgate.config.overrides import Path, laid_over
from swarmgate.connectors.base import Connector
from swarmgate.errors import SwarmgateError
from swarmgate.guards.lockfile.file import Locked, digest, read_lock
from swarmgate.protocol.jsonrpc import RpcError

if TYPE_CHECKING:
    from swarmgate.app import Gateway
    from swarmgate.auth.oidc.callers import Callers

_BETWEEN_LOOKS = 0.05  # seconds, while an old connector finishes its calls


@dataclass
class ReloadChanges:
    settings: list[str]
    needs_restart: list[str]  # these keep their running values
    lock: str | None  # the hash of the lockfile that is enforced
    lock_changed: bool
    added: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    replaced: list[str] = field(default_factory=list)  # started anew
    updated: list[str] = field(default_factory=list)  # new rules for the same running connector


@dataclass(frozen=True)
class _Plan:
    config: Config
    locked: Locked | None
    callers: "Callers | None"
    changes: ReloadChanges
    fresh: dict[str, Connector]
    files: dict[str, bytes]
    restart: Collection[str]


class Reloader:
    def __init__(self, gateway: "Gateway") -> None:
        self._gateway = gateway
        self._files = _files_of(gateway.config)
        self.file = own_copy(gateway.config)  # as it was last read
        self.overrides: Mapping[Path, object] = {}

    async def apply(
        self, wanted: Config, record: Callable[[ReloadChanges], Awaitable[None]], restart: Collection[str] = ()
    ) -> ReloadChanges:
        """If this raises, nothing has changed. It returns once each new connector has answered or failed."""
        gateway = self._gateway
        async with gateway.deployments.changing:
            plan = await self._prepare(laid_over(wanted, self.overrides), restart)
            await record(plan.changes)
            await gateway.deployments.adopt(plan.config.connectors)
            self.file = gateway.lock.file = wanted
            self._switch(plan)
        for name in plan.fresh:
            await gateway.catalogue.once_read(name)
        return plan.changes

    async def load_lock(self, record: Callable[..., Awaitable[None]]) -> str | None:
        """Enforce the lockfile as it is now, and return its hash. If this raises, the last one stays in force."""
        gateway = self._gateway
        async with gateway.deployments.changing:
            locked = read_lock(gateway.lock.path)
            await record(lock=digest(locked), previous=digest(gateway.lock.locked))
            gateway.lock.locked = locked
            gateway.catalogue.relist()
        for backend in gateway.catalogue.backends.values():
            backend.refresh()  # one that changed without saying so is known here only as it was
        return digest(locked)

    async def override(
        self, overrides: Mapping[Path, object], commit: Callable[[], Awaitable[None]] | None = None
    ) -> None:
        """The same file under other overrides. Nothing is read from disk: only a reload may bring that in."""
        async with self._gateway.deployments.changing:
            plan = await self._prepare(laid_over(self.file, overrides), (), from_disk=False)
            if commit:
                await commit()
            self.overrides = overrides
            self._switch(plan)

    async def _prepare(self, wanted: Config, restart: Collection[str], from_disk: bool = True) -> _Plan:
        gateway, running = self._gateway, self._gateway.config
        if gateway.pipeline.draining:
            raise SwarmgateError("The gateway is shutting down.")
        target, locked = reachable(running, wanted), read_lock(gateway.lock.path) if from_disk else gateway.lock.locked
        config = target.config
        Maskers(config, gateway.vault)  # raises on a rule that is not valid
        callers = gateway.callers if config.auth.oidc == running.auth.oidc else gateway.callers_of(config)
        files = _files_of(config) if from_disk else self._files
        gateway.deployments.carry_over(config.connectors)
        if unknown := [name for name in restart if name not in config.connectors]:
            raise SwarmgateError(f"There is no connector named {unknown[0]} to restart.")
        changes = ReloadChanges(target.applied, target.needs_restart, digest(locked), locked != gateway.lock.locked)
        changes.removed = [name for name in running.connectors if name not in config.connectors]
        for name, new in config.connectors.items():
            edited = files.get(name) != self._files.get(name) and name not in gateway.deployments.serving
            if (old := running.connectors.get(name)) is None:
                changes.added.append(name)
            elif name in restart or edited or needs_new_connector(old, new):
                changes.replaced.append(name)
            elif differing(old, new):
                changes.updated.append(name)
        fresh = {
            name: await gateway.deployments.build(name, config.connectors[name])
            for name in (*changes.added, *changes.replaced)
        }
        return _Plan(config, locked, callers, changes, fresh, files, restart)

    def _switch(self, plan: _Plan) -> None:
        gateway, catalogue, config = self._gateway, self._gateway.catalogue, self._gateway.config
        before = own_copy(config)
        for name in (*plan.changes.removed, *plan.changes.replaced):
            catalogue.retire(backend := catalogue.backends[name], before)
            gateway.tasks.spawn(self._close_when_idle(backend))
            if name in plan.fresh and name not in plan.restart:
                plan.fresh[name].take_over(backend.connector)
        overwrite(config, plan.config)
        self._files, gateway.lock.locked = plan.files, plan.locked
        gateway.reconfigure()
        gateway.deployments.switched(plan.changes.removed, plan.fresh)
        catalogue.rearrange(config.connectors, plan.fresh)
        if before.traps.decoys != config.traps.decoys:
            gateway.listeners.tell_of_own_tools()
        lost_sign_in = plan.callers is not gateway.callers
        gateway.callers = plan.callers
        self._review_streams(plan.changes, lost_sign_in)

    def _review_streams(self, changes: ReloadChanges, lost_sign_in: bool) -> None:
        """A stream outlasts the request that was checked, and its subscriptions outlast their connector."""
        gateway, stored = self._gateway, {id(token) for token in self._gateway.tokens.all()}
        for listener in list(gateway.listeners.open):
            for uri, connector in list(listener.watching.items()):
                if connector in changes.removed or connector in changes.replaced:
                    del listener.watching[uri]
                    gateway.tasks.spawn(self._watch_again(listener, uri, connector))
            if listener.token is ANONYMOUS:
                if not gateway.config.auth.anonymous:
                    listener.end()
            elif lost_sign_in and id(listener.token) not in stored:
                listener.end()

    async def _watch_again(self, listener: Listener, uri: str, connector: str) -> None:
        if await self._gateway.catalogue.once_read(connector):
            with suppress(RpcError):  # the new connector need not have that resource
                await self._gateway.listeners.watch(listener, uri)

    async def _close_when_idle(self, backend: Backend) -> None:
        gateway = self._gateway
        while backend.requests or any(call.backend is backend for call in gateway.pipeline.running):
            await asyncio.sleep(_BETWEEN_LOOKS)
        await asyncio.shield(backend.close())
        gateway.catalogue.retired.discard(backend)
        gateway.maskers.configure(gateway.config, {each.name for each in gateway.catalogue.retired})


def _files_of(config: Config) -> dict[str, bytes]:
    """The hash of the file that defines each connector, for those kinds whose own key names one."""
    hashes: dict[str, bytes] = {}
    for name, connector in config.connectors.items():
        if connector.kind in ("python", "bundle", "manifest", "openapi"):
            with suppress(OSError, RuntimeError, ValueError):  # the connector itself says why it cannot read it
                if (path := config.path(getattr(connector, connector.kind))).is_file():
                    with path.open("rb") as file:
                        hashes[name] = file_digest(file, "sha256").digest()
    return hashes
