"""Deployed bundles in a live gateway: serving them from its start, and changing them while calls run."""

import asyncio
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, cast

from swarmgate import connectors
from swarmgate.catalogue.catalogue import Catalogue
from swarmgate.config.connectors import AnyConnector, BundleConfig, ConnectorConfig, check_name
from swarmgate.config.models import Config
from swarmgate.config.settings import Settings
from swarmgate.connectors.base import Connector, ConnectorContext, ConnectorListing, NotSent, Request
from swarmgate.errors import SwarmgateError
from swarmgate.pipeline.call import Call
from swarmgate.protocol.jsonrpc import Json
from swarmgate.sandbox.bundle import Bundle
from swarmgate.sandbox.bundler import read_built
from swarmgate.storage.records.bundles import DamagedBundle, Deployment, StoredBundles

if TYPE_CHECKING:
    from swarmgate.connectors.bundle.connector import BundleConnector
    from swarmgate.connectors.bundle.contract import BundleContract

_DEFAULTS = BundleConfig(bundle=Path())  # A connector that only a deploy has made gets these. Its file is never read.
_NEEDS_NODE = re.compile(r"Dynamic require of|\b(require|process|module|exports) is not defined")
_NO_NODE = "A bundle has web APIs, and no `process`, files or sockets. Choose libraries that work in a browser."


class _Damaged(Connector):
    """Stands in for a deployed bundle that cannot be read back. The file's bundle would be the wrong code."""

    _REASON = "has a deployed bundle that is damaged in the records; deploy it again, or restore another version"

    def __init__(self, name: str, config: ConnectorConfig, context: ConnectorContext, hash: str) -> None:
        super().__init__(name, config, context)
        self.hash = hash

    async def listing(self) -> ConnectorListing:
        raise NotSent(self._REASON)

    async def request(self, request: Request) -> Json:
        raise NotSent(self._REASON)

    async def close(self) -> None:
        """It holds nothing."""


class Deployments:
    def __init__(
        self,
        stored: StoredBundles,
        settings: Settings,
        context: ConnectorContext,
        catalogue: Catalogue,
        running: Collection[Call],
    ) -> None:
        self.stored = stored
        self.serving: dict[str, str] = {}  # It gives each connector's deployed hash.
        self.changing = asyncio.Lock()  # It is held from the check of a change to its end.
        self._context = context
        self._catalogue = catalogue
        self._settings = settings
        self._running = running
        settings.subscribe(self._configure)

    def _configure(self, config: Config) -> None:
        self._configs = config.connectors

    def _set_connectors(self, configs: dict[str, AnyConnector]) -> None:
        self._settings.replace(self._settings.current.model_copy(update={"connectors": configs}))

    async def load(self, may_write: bool) -> None:
        """Put deployed bundles in the place of the file's, and add the connectors that only a deploy has made."""
        for each in await self.stored.deployments():
            name = each.connector
            if not each.in_file and name not in self._configs:
                self._set_connectors(self._configs | {name: _DEFAULTS})
            if isinstance(config := self._configs.get(name), BundleConfig):
                self.serving[name] = each.hash
                self._catalogue.add(await self.build(name, config))
        if may_write:
            await self.adopt(self._configs)

    async def sync(self) -> None:
        """Serve what another replica has deployed. A bundle that fails here does not hold up the rest."""
        failures = []
        async with self.changing:
            stored = {each.connector: each for each in await self.stored.deployments()}
            for name in sorted(stored.keys() | self.serving.keys()):
                try:
                    await self._follow(name, stored.get(name))
                except SwarmgateError as failure:
                    failures.append(failure)
        if failures:
            raise failures[0]

    async def _follow(self, name: str, wanted: Deployment | None) -> None:
        if wanted is None and not self.in_file(name):
            return await self._end(name)
        if wanted is None:
            config = self._context.config
            bundle = read_built(config.path(self.config_of(name).bundle), config.limits.bundle_size)
        elif self.serving.get(name) == wanted.hash and self._live(name):
            return None
        elif isinstance(self._configs.get(name, None if wanted.in_file else _DEFAULTS), BundleConfig):
            bundle = Bundle(await self.stored.source(wanted.hash))
        else:
            return None
        return await self._switch(name, bundle, await self.try_out(name, bundle), deployed=wanted is not None)

    async def build(self, name: str, config: ConnectorConfig) -> Connector:
        """The connector for these settings, with its deployed bundle if it has one."""
        connector = connectors.build(name, config, self._context)
        for each in await self.stored.deployments() if isinstance(config, BundleConfig) else ():
            if each.connector == name:
                try:
                    cast("BundleConnector", connector).deployed = Bundle(await self.stored.source(each.hash))
                except DamagedBundle:
                    return _Damaged(name, config, connector.context, each.hash)
        return connector

    async def adopt(self, configs: Mapping[str, ConnectorConfig]) -> None:
        """Once the file has named a connector, taking it out of the file ends it. Else it would serve without rules."""
        unnamed = [each.connector for each in await self.stored.deployments() if not each.in_file]
        if adopted := [name for name in unnamed if configs.get(name, _DEFAULTS) is not _DEFAULTS]:
            await self.stored.mark_in_file(adopted)

    def carried_over(self, config: Config) -> Config:
        """A new file's configuration, with the connectors that only a deploy has made."""
        deployed = {
            name: _DEFAULTS for name in self._configs if not self.in_file(name) and name not in config.connectors
        }
        return config.model_copy(update={"connectors": config.connectors | deployed})

    def switched(self, removed: Collection[str], fresh: dict[str, Connector]) -> None:
        for name in (*removed, *fresh):
            self.serving.pop(name, None)
        for name, connector in fresh.items():
            if isinstance(connector, _Damaged):
                self.serving[name] = connector.hash
            elif bundle := getattr(connector, "deployed", None):
                self.serving[name] = bundle.hash

    def _new(self, name: str) -> "BundleConnector":
        return cast("BundleConnector", connectors.build(name, self.config_of(name), self._context))

    def _add(self, name: str) -> "BundleConnector":
        connector = self._new(name)
        self._set_connectors(self._configs | {name: connector.config})
        self._catalogue.add(connector)
        return connector

    def in_file(self, name: str) -> bool:
        return self._configs.get(name, _DEFAULTS) is not _DEFAULTS

    def config_of(self, name: str) -> BundleConfig:
        """The settings that a bundle of this name gets. Raises if the name cannot be a bundle's."""
        try:
            config = self._configs.get(check_name(name), _DEFAULTS)
        except ValueError as error:
            raise SwarmgateError(f"{name!r} cannot be deployed to: {error}.") from None
        if not isinstance(config, BundleConfig):
            file = self._context.config.file.name
            raise SwarmgateError(f"{name} is a {config.kind} connector in {file}, not a bundle. Choose another name.")
        return config

    def _live(self, name: str) -> "BundleConnector | None":
        if (backend := self._catalogue.backends.get(name)) is None or isinstance(backend.connector, _Damaged):
            return None
        return cast("BundleConnector", backend.connector)

    def serves(self, name: str, bundle: Bundle) -> bool:
        return self.serving.get(name) == bundle.hash and self._live(name) is not None

    async def try_out(self, name: str, bundle: Bundle) -> "BundleContract":
        """Boot a bundle beside whatever serves."""
        trial = self._new(name)
        try:
            return await trial.inspect(bundle)
        except NotSent as error:
            said = self._context.scrub(f"Nothing was changed: the bundle for {name} {error}")
            raise SwarmgateError(f"{said}\n{_NO_NODE}" if _NEEDS_NODE.search(said) else said) from None
        finally:
            await trial.close()

    async def serve(self, name: str, bundle: Bundle, contract: "BundleContract") -> None:
        tools = [tool["name"] for tool in contract.listing.tools]
        deployment = Deployment(name, bundle.hash, self.in_file(name))
        await self.stored.serve(deployment, bundle.source, tools, self._context.clock.now())
        await self._switch(name, bundle, contract, deployed=True)

    async def serve_file(self, name: str, bundle: Bundle, contract: "BundleContract") -> None:
        await self.stored.stop_serving(name)
        await self._switch(name, bundle, contract, deployed=False)

    async def _switch(self, name: str, bundle: Bundle, contract: "BundleContract", deployed: bool) -> None:
        if old := self._catalogue.backends.get(name):
            await old.settled()  # A first read that is under way would put the old bundle back.
        connector = self._live(name) or self._add(name)
        connector.deployed = bundle if deployed else None
        connector.switch(bundle, contract)
        if deployed:
            self.serving[name] = bundle.hash
        else:
            del self.serving[name]
        await self._catalogue.backends[name].renew()

    async def remove(self, name: str) -> None:
        """End a connector that only a deploy has made. Its running calls get `shutdown_wait` to finish."""
        await self.stored.stop_serving(name)
        await self._end(name)

    async def _end(self, name: str) -> None:
        del self.serving[name]
        backend = self._catalogue.backends[name]
        await backend.settled()
        backend.withdraw()
        with suppress(TimeoutError):
            async with self._context.clock.timeout(self._context.config.limits.shutdown_wait):
                while any(call.tool.connector == name for call in self._running):
                    await asyncio.sleep(0.01)
        await backend.close()
        self._catalogue.remove(name)
        self._set_connectors({other: config for other, config in self._configs.items() if other != name})
