"""The API behind a sample's connector `crm`. A login is bound to its address, so that is the same in every run."""

import socket
from contextlib import asynccontextmanager

from yarl import URL

from swarmgate.config.limits import Limits
from swarmgate.egress import Egress
from tests.support.recording_api import recording_api


@asynccontextmanager
async def run_with_api(project, clock):
    """Runs a gateway whose every connection to an upstream leads to the API in its `api`."""

    class ToTheApi(socket.socket):
        def connect(self, address):
            super().connect(("127.0.0.1", URL(api.url).port))

    egress = Egress(Limits(), socket_factory=lambda target: ToTheApi(*target[:3]), clock=clock)
    async with recording_api() as api, project.run(clock, egress=egress) as running:
        running.api = api
        yield running
