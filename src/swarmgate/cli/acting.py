"""Performing an act: through the running gateway, or on the data folder itself when none runs."""

import logging
import time
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, TypeVar

import typer

from swarmgate.cli.app import config_of
from swarmgate.errors import SwarmgateError
from swarmgate.stores.folder import DataFolder, FolderTaken

if TYPE_CHECKING:
    from swarmgate.config.models import Config

T = TypeVar("T")
_FOLDER_WAIT = 30.0  # seconds to wait for another command, or for a gateway that is starting


def run(work: Callable[[], Awaitable[T]]) -> T:
    """Run `work`, which takes the data folder. Raises `FolderTaken` if a gateway has it."""
    import uvloop

    async def main() -> T:
        return await work()

    gives_up = time.monotonic() + _FOLDER_WAIT
    while True:
        try:
            return uvloop.run(main())
        except FolderTaken as taken:
            if taken.owner.url or time.monotonic() > gives_up:
                raise
            time.sleep(0.05)


def perform(context: typer.Context, act: str, **arguments: object) -> Any:
    config = config_of(context)
    try:
        return run(lambda: _on_the_folder(config, act, arguments))
    except FolderTaken as taken:
        if taken.owner.url is None:
            raise
        return _through(taken.owner.url, act, arguments)


async def _on_the_folder(config: "Config", act: str, arguments: dict[str, object]) -> Any:
    DataFolder(config.path(config.data_dir)).release()  # finds a running gateway before the slow imports

    from swarmgate import admin
    from swarmgate.access.tokens import OPERATOR
    from swarmgate.gateway.gateway import open_gateway
    from swarmgate.serve.logs import log_to_stderr

    async with open_gateway(config) as gateway:
        log_to_stderr(gateway.maskers.scrub, logging.ERROR)
        return await admin.perform(admin.Admin(gateway, OPERATOR), act, arguments)


def _through(url: str, act: str, arguments: dict[str, object]) -> Any:
    import json
    from http.client import HTTPConnection, HTTPException

    from swarmgate.access.master_key import VARIABLE, MasterKey

    master = MasterKey.load()
    connection = HTTPConnection(url.removeprefix("http://"))
    headers = {"authorization": f"Bearer {master.cli_token}", "content-type": "application/json"}
    try:
        connection.request("POST", f"/api/{act}", json.dumps(arguments), headers)
        response = connection.getresponse()
        body = json.load(response)
    except (OSError, HTTPException, ValueError) as error:
        raise SwarmgateError(f"The gateway at {url} gave no answer: {error}") from None
    finally:
        connection.close()
    if response.status == 401:
        raise SwarmgateError(f"The running gateway has another master key than {master.source}. Set {VARIABLE} to it.")
    if response.status != 200:
        raise SwarmgateError(body["error"])
    return body
