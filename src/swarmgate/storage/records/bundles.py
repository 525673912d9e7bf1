"""Stores deployed bundles: their bytes by hash, each connector's versions, and the version that is being served."""

import hashlib
import zlib
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

from sqlalchemy import Connection, delete, func, insert, select, update

from swarmgate.storage.records.database import Records, RecordsError
from swarmgate.storage.records.tables import bundle_versions, bundles, deployments


class DamagedBundle(RecordsError):
    pass


@dataclass(frozen=True)
class Version:
    number: int
    hash: str
    size: int
    tools: list[str]
    created: float


@dataclass(frozen=True)
class Deployment:
    connector: str
    hash: str
    in_file: bool


class StoredBundles:
    def __init__(self, records: Records) -> None:
        self._records = records

    async def deployments(self) -> list[Deployment]:
        query = select(deployments).order_by(deployments.c.connector)
        return await self._records.read(lambda connection: [Deployment(*row) for row in connection.execute(query)])

    async def versions(self, connector: str) -> list[Version]:
        """Return a connector's versions, oldest first."""
        own = bundle_versions.c
        query = (
            select(own.number, own.hash, bundles.c.size, own.tools, own.created)
            .join(bundles, bundles.c.hash == own.hash)
            .where(own.connector == connector)
            .order_by(own.number)
        )
        return await self._records.read(lambda connection: [Version(*row) for row in connection.execute(query)])

    async def source(self, hash: str) -> bytes:
        """Return a bundle's bytes, or raise `DamagedBundle` if they no longer have that hash."""

        def unpack(connection: Connection) -> bytes:
            if row := connection.execute(select(bundles).where(bundles.c.hash == hash)).first():
                with suppress(zlib.error):
                    source = zlib.decompressobj().decompress(row.packed, row.size + 1)
                    if hashlib.sha256(source).hexdigest() == hash:
                        return source
            raise DamagedBundle(f"The stored bundle {hash[:12]} is damaged. Deploy it again, or restore another.")

        return await self._records.read(unpack)

    async def serve(self, deployment: Deployment, source: bytes, tools: list[str], now: float) -> None:
        """Store a bundle and make it the served version.

        Bytes that the connector had before keep their version number.
        """
        connector, hash = deployment.connector, deployment.hash

        def write(connection: Connection) -> None:
            connection.execute(delete(bundles).where(bundles.c.hash == hash))  # This repairs a damaged copy.
            connection.execute(insert(bundles).values(hash=hash, size=len(source), packed=zlib.compress(source)))
            last = select(func.max(bundle_versions.c.number)).where(bundle_versions.c.connector == connector)
            if connection.scalar(last.where(bundle_versions.c.hash == hash)) is None:
                version = {"number": (connection.scalar(last) or 0) + 1, "hash": hash, "tools": tools, "created": now}
                connection.execute(insert(bundle_versions).values(connector=connector, **version))
            connection.execute(delete(deployments).where(deployments.c.connector == connector))
            connection.execute(insert(deployments).values(connector=connector, hash=hash, in_file=deployment.in_file))

        await self._records.write(write)

    async def mark_in_file(self, connectors: Collection[str]) -> None:
        change = update(deployments).where(deployments.c.connector.in_(connectors)).values(in_file=True)
        await self._records.write(lambda connection: connection.execute(change))

    async def stop_serving(self, connector: str) -> None:
        """Remove a connector's deployment, but keep its versions."""
        change = delete(deployments).where(deployments.c.connector == connector)
        await self._records.write(lambda connection: connection.execute(change))
