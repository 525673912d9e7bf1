"""The one path by which a running gateway takes on another configuration.

A change is first prepared, which is where it may be refused, and then recorded. The switch that follows awaits nothing,
so no call sees half of it. Connectors that were replaced then finish their calls.
"""

import asyncio
import ssl
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from hashlib import file_digest
from typing import TYPE_CHECKING

from swarmgate.auth.tokens import ANONYMOUS
from swarmgate.catalogue.backend import Backend
from swarmgate.catalogue.maskers import Maskers
from swarmgate.config.changes import differing, needs_new_connector, reachable
from swarmgate.config.models import Config
from swarmgate.config.overrides import Path, laid_over
from swarmgate.connectors.base import Connector
from swarmgate.egress import Egress
from swarmgate.errors import SwarmgateError
from swarmgate.guards.lockfile.file import Locked, digest, read_lock
from swarmgate.guards.lockfile.guard import LockfileGuard
from swarmgate.installation import Installation
from swarmgate.listeners import Listener, Listeners
from swarmgate.pipeline.run import Pipeline
from swarmgate.protocol.jsonrpc import RpcError
from swarmgate.reload.certificate import Certificate, load_certificate
from swarmgate.reload.deployments import Deployments
from swarmgate.sandbox.saved_states import SavedStates
from swarmgate.tasks import Tasks

if TYPE_CHECKING:
    from swarmgate.auth.oidc.callers import Callers

_POLL = 0.05  # A retired connector is checked for running calls after this many seconds.


@dataclass
class ReloadChanges:
    settings: list[str]
    needs_restart: list[str]  # These keep their running values.
    lock: str | None  # This is the hash of the lockfile that is enforced.
    lock_changed: bool
    added: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    replaced: list[str] = field(default_factory=list)  # These are started anew.
    updated: list[str] = field(default_factory=list)  # These keep running, under new rules.


@dataclass(frozen=True)
class _Plan:
    config: Config
    locked: Locked | None
    callers: "Callers | None"
    changes: ReloadChanges
    fresh: dict[str, Connector]
    files: dict[str, bytes]
    restart: Collection[str]
    certificate: Certificate | None


class Reloader:
    def __init__(
        self,
        installation: Installation,
        egress: Egress,
        pipeline: Pipeline,
        lock: LockfileGuard,
        listeners: Listeners,
        deployments: Deployments,
        bundle_states: SavedStates,
        tasks: Tasks,
    ) -> None:
        self._installation = installation
        self._settings = installation.settings
        self._egress = egress
        self._pipeline = pipeline
        self._catalogue = pipeline.catalogue
        self._lock = lock
        self._listeners = listeners
        self._deployments = deployments
        self._bundle_states = bundle_states
        self._tasks = tasks
        self._files = _files_of(installation.config)
        self.file = installation.config  # This is the configuration as it was last read, without overrides.
        self.certificate: Certificate | None = None  # This is present while the gateway serves HTTPS.
        self.overrides: Mapping[Path, object] = {}
        # This checks OpenID tokens, and is replaced when `auth.oidc` changes.
        self.callers = self._callers_of(installation.config)

    def _callers_of(self, config: Config) -> "Callers | None":
        if (oidc := config.auth.oidc) is None:
            return None
        from swarmgate.auth.oidc.callers import Callers

        own = self._installation
        return Callers(oidc, own.tokens, own.master.derive("sign-in"), own.record, self._egress, own.clock, own.limits)

    def use_certificate(self, certificate: Certificate) -> None:
        """Serve new connections with this certificate. Those that are open go on."""
        config = self._settings.current
        certificate.publish(config.path(config.data_dir))
        self.certificate = certificate

    def tls_context(self) -> ssl.SSLContext:
        assert self.certificate
        return self.certificate.context

    def _reread_certificate(self, config: Config, changes: ReloadChanges) -> Certificate | None:
        if not self.certificate or not (certificate := load_certificate(config)):
            return None
        if certificate.chain != self.certificate.chain:
            if problem := certificate.untimely(self._installation.clock.now()):
                raise SwarmgateError(problem)
            if "tls" not in changes.settings:
                changes.settings.append("tls")
        return certificate

    @property
    def is_shutting_down(self) -> bool:
        return self._pipeline.draining

    async def check(self, wanted: Config) -> None:
        """Raise if `apply` would refuse this configuration. Nothing is changed or started."""
        async with self._deployments.changing:
            await self._prepare(laid_over(wanted, self.overrides), ())

    async def apply(
        self, wanted: Config, record: Callable[[ReloadChanges], Awaitable[None]], restart: Collection[str] = ()
    ) -> ReloadChanges:
        """If this raises, nothing has changed. It returns once each new connector has answered or failed."""
        async with self._deployments.changing:
            plan = await self._prepare(laid_over(wanted, self.overrides), restart)
            await record(plan.changes)
            await self._deployments.adopt(plan.config.connectors)
            if plan.certificate:
                self.use_certificate(plan.certificate)
            self.file = self._lock.file = wanted
            self._switch(plan)
        for name in plan.fresh:
            await self._catalogue.once_read(name)
        return plan.changes

    def check_lock(self) -> None:
        """Raise if `load_lock` would refuse the lockfile."""
        read_lock(self._lock.path)

    async def load_lock(self, record: Callable[..., Awaitable[None]]) -> str | None:
        """Enforce the lockfile as it is now, and return its hash. If this raises, the last one stays in force."""
        async with self._deployments.changing:
            locked = read_lock(self._lock.path)
            await record(lock=digest(locked), previous=digest(self._lock.locked))
            self._lock.locked = locked
            self._catalogue.relist()
        for backend in self._catalogue.backends.values():
            backend.refresh()  # A connector may have changed without saying so.
        return digest(locked)

    async def override(
        self, overrides: Mapping[Path, object], commit: Callable[[], Awaitable[None]] | None = None
    ) -> None:
        """Apply other overrides to the same file. Nothing is read from disk: only a reload may bring that in."""
        async with self._deployments.changing:
            plan = await self._prepare(laid_over(self.file, overrides), (), from_disk=False)
            if commit:
                await commit()
            self.overrides = overrides
            self._switch(plan)

    async def _prepare(self, wanted: Config, restart: Collection[str], from_disk: bool = True) -> _Plan:
        running = self._settings.current
        if self._pipeline.draining:
            raise SwarmgateError("The gateway is shutting down.")
        target, locked = reachable(running, wanted), read_lock(self._lock.path) if from_disk else self._lock.locked
        config = self._deployments.carried_over(target.config)
        Maskers(config, self._installation.vault)  # This raises on a rule that is not valid.
        callers = self.callers if config.auth.oidc == running.auth.oidc else self._callers_of(config)
        files = _files_of(config) if from_disk else self._files
        if unknown := [name for name in restart if name not in config.connectors]:
            raise SwarmgateError(f"There is no connector named {unknown[0]} to restart.")
        changes = ReloadChanges(target.applied, target.needs_restart, digest(locked), locked != self._lock.locked)
        certificate = self._reread_certificate(config, changes) if from_disk else None
        changes.removed = [name for name in running.connectors if name not in config.connectors]
        for name, new in config.connectors.items():
            edited = files.get(name) != self._files.get(name) and name not in self._deployments.serving
            if (old := running.connectors.get(name)) is None:
                changes.added.append(name)
            elif name in restart or edited or needs_new_connector(old, new):
                changes.replaced.append(name)
            elif differing(old, new):
                changes.updated.append(name)
        fresh = {
            name: await self._deployments.build(name, config.connectors[name])
            for name in (*changes.added, *changes.replaced)
        }
        return _Plan(config, locked, callers, changes, fresh, files, restart, certificate)

    def _switch(self, plan: _Plan) -> None:
        catalogue, before, config = self._catalogue, self._settings.current, plan.config
        for name in (*plan.changes.removed, *plan.changes.replaced):
            catalogue.retire(backend := catalogue.backends[name])
            self._tasks.spawn(self._close_when_idle(backend))
            if name in plan.fresh and name not in plan.restart:
                plan.fresh[name].take_over(backend.connector)
        self._bundle_states.discard(plan.restart)
        self._files, self._lock.locked = plan.files, plan.locked
        self._settings.replace(config)
        self._deployments.switched(plan.changes.removed, plan.fresh)
        catalogue.rearrange(config.connectors, plan.fresh)
        if before.scripts != config.scripts or before.traps.decoys != config.traps.decoys:
            self._listeners.announce_builtin_tools()
        lost_sign_in = plan.callers is not self.callers
        self.callers = plan.callers
        self._review_streams(plan.changes, lost_sign_in)

    def _review_streams(self, changes: ReloadChanges, lost_sign_in: bool) -> None:
        """A stream outlasts the request that was checked, and its subscriptions outlast their connector."""
        stored = {id(token) for token in self._installation.tokens.all()}
        for listener in list(self._listeners.open):
            for uri, connector in list(listener.watching.items()):
                if connector in changes.removed or connector in changes.replaced:
                    del listener.watching[uri]
                    self._tasks.spawn(self._watch_again(listener, uri, connector))
            if listener.token.id == ANONYMOUS.id:
                if not self._settings.current.auth.anonymous:
                    listener.end()
            elif lost_sign_in and id(listener.token) not in stored:
                listener.end()

    async def _watch_again(self, listener: Listener, uri: str, connector: str) -> None:
        if await self._catalogue.once_read(connector):
            with suppress(RpcError):  # The new connector need not have that resource.
                await self._listeners.watch(listener, uri)

    async def _close_when_idle(self, backend: Backend) -> None:
        while backend.requests or any(call.backend is backend for call in self._pipeline.running):
            await asyncio.sleep(_POLL)
        await asyncio.shield(backend.close())
        self._catalogue.retired.discard(backend)


def _files_of(config: Config) -> dict[str, bytes]:
    """The hash of the file that defines each connector, for those kinds whose own key names one."""
    hashes: dict[str, bytes] = {}
    for name, connector in config.connectors.items():
        if connector.kind in ("python", "bundle", "manifest", "openapi"):
            with suppress(OSError, RuntimeError, ValueError):  # The connector itself says why it cannot read the file.
                if (path := config.path(getattr(connector, connector.kind))).is_file():
                    with path.open("rb") as file:
                        hashes[name] = file_digest(file, "sha256").digest()
    return hashes
