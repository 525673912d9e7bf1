"""A queue in the data folder for batches that cannot reach the stream yet. It survives a restart."""

from pathlib import Path

from sqlalchemy import Column, Connection, Integer, LargeBinary, MetaData, Table, delete, func, insert, select

from swarmgate.storage.records import Records

FILE_NAME = "spool.db"
_BYTES_PER_ROUND_TRIP = 2**20

_batches = Table("batches", MetaData(), Column("id", Integer, primary_key=True), Column("packed", LargeBinary))


class Spool:
    def __init__(self, folder: Path) -> None:
        self._file = Records.in_folder(folder, FILE_NAME)
        with self._file.transaction(writes=True) as connection:
            _batches.create(connection, checkfirst=True)
            self.size = _size(connection)

    async def add(self, packed: bytes) -> None:
        """Append a batch, which is durable when this returns."""
        await self._file.write(lambda connection: connection.execute(insert(_batches).values(packed=packed)))
        self.size += len(packed)

    async def oldest(self) -> dict[int, bytes]:
        def read(connection: Connection) -> dict[int, bytes]:
            found, size = {}, 0
            with connection.execute(select(_batches).order_by(_batches.c.id)) as rows:
                for row in rows:
                    found[row.id], size = row.packed, size + len(row.packed)
                    if size >= _BYTES_PER_ROUND_TRIP:
                        break
            return found

        return await self._file.read(read)

    async def drop_through(self, last: int) -> None:
        def drop(connection: Connection) -> int:
            connection.execute(delete(_batches).where(_batches.c.id <= last))
            return _size(connection)

        self.size = await self._file.write(drop)

    def close(self) -> None:
        self._file.close()


def _size(connection: Connection) -> int:
    return connection.scalar(select(func.sum(func.length(_batches.c.packed)))) or 0
