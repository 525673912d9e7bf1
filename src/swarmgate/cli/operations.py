"""Performing an act: through the running gateway, or on the data folder itself when none runs."""

import json
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

import typer

from swarmgate.cli.app import config_of
from swarmgate.cli.output import remark
from swarmgate.errors import SwarmgateError
from swarmgate.storage.folder import DataFolder, FolderTaken

if TYPE_CHECKING:
    from swarmgate.config.models import Config

T = TypeVar("T")
_FOLDER_WAIT = 30.0  # seconds to wait for another command, or for a gateway that starts or stops
_BETWEEN_TRIES = 0.05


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
            time.sleep(_BETWEEN_TRIES)


def perform(context: typer.Context, act: str, **arguments: object) -> Any:
    return perform_on(config_of(context), act, **arguments)


def perform_on(config: "Config", act: str, /, **arguments: object) -> Any:
    result = _perform(config, act, json.dumps(arguments).encode())
    if act != "tools/call" and isinstance(result, dict) and "warning" in result:  # a tool's result is the connector's
        remark(f"Warning: {result['warning']}")
    return result


def _perform(config: "Config", act: str, body: bytes) -> Any:
    gives_up = time.monotonic() + _FOLDER_WAIT
    while True:
        try:
            return run(lambda: _on_the_folder(config, act, body))
        except FolderTaken as taken:
            if taken.owner.url is None or time.monotonic() > gives_up:
                raise
            with suppress(ConnectionRefusedError):  # it has stopped listening, and will soon let go of the folder
                return _through(taken.owner.url, act, body)
            time.sleep(_BETWEEN_TRIES)


async def _on_the_folder(config: "Config", act: str, body: bytes) -> Any:
    DataFolder(config.path(config.data_dir)).release()  # finds a running gateway before the slow imports

    from swarmgate import admin
    from swarmgate.app import open_gateway
    from swarmgate.auth.tokens import OPERATOR
    from swarmgate.protocol.jsonrpc import RpcError, decode
    from swarmgate.server.logs import log_to_stderr

    try:
        arguments = decode(body, config.limits.json_depth)  # as the API would
    except RpcError as error:
        raise SwarmgateError(error.message) from None
    async with open_gateway(config) as gateway:
        log_to_stderr(gateway.maskers.scrub, logging.ERROR)
        return await admin.perform(admin.Admin(gateway, OPERATOR), act, arguments)


def _through(url: str, act: str, body: bytes) -> Any:
    from http.client import HTTPConnection, HTTPException

    from swarmgate.auth.master_key import VARIABLE, MasterKey

    master = MasterKey.load()
    connection = HTTPConnection(url.removeprefix("http://"))
    headers = {"authorization": f"Bearer {master.cli_token}", "content-type": "application/json"}
    try:
        connection.request("POST", f"/api/{act}", body, headers)
        response = connection.getresponse()
        answer = json.load(response)
    except ConnectionRefusedError:
        raise
    except (OSError, HTTPException, ValueError) as error:
        raise SwarmgateError(f"The gateway at {url} gave no answer: {error}") from None
    finally:
        connection.close()
    if response.status == 401:
        raise SwarmgateError(f"The running gateway has another master key than {master.source}. Set {VARIABLE} to it.")
    if response.status != 200:
        raise SwarmgateError(answer["error"])
    return answer
