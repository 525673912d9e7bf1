"""The way from one replica to one store, which a test can cut."""

from urllib.parse import urlsplit

from tests.support.failover import Forwarder


class Cable(Forwarder):
    def __init__(self, address):
        super().__init__(urlsplit(address).port)
        self._address, self._is_pulled = address, False

    @property
    def url(self):
        """The store's address by way of this cable."""
        return self._address.replace(f":{self.target}/", f":{self.port}/")

    def pull(self):
        self._is_pulled = True
        self.cut()

    def plug(self):
        self._is_pulled = False

    async def _forward(self, reader, writer):
        if self._is_pulled:
            writer.transport.abort()
        else:
            await super()._forward(reader, writer)
