"""Performs an admin operation through the running gateway, or on the data folder itself when none runs."""

import json
import logging
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import typer

from swarmgate.cli.app import config_of, running_config
from swarmgate.cli.output import remark
from swarmgate.errors import SwarmgateError
from swarmgate.storage.folder import DataFolder, FolderTaken, Owner

if TYPE_CHECKING:
    from swarmgate.config.models import Config
    from swarmgate.gateway import Gateway

T = TypeVar("T")
# A command waits this many seconds for another command, or for a gateway that is starting or stopping.
_FOLDER_WAIT = 30.0
_BETWEEN_TRIES = 0.05
_UNKNOWN_TO_THE_GATEWAY = ("no such admin operation", "Extra inputs are not permitted")
_READ_FILES = ("config/reload", "lock/load")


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


def inspect_gateway(config: "Config", look: "Callable[[Gateway], Awaitable[T]]") -> tuple[T, bool]:
    """Give `look` a gateway built from the file as it is now. Also return whether another gateway is running.

    If one is, it keeps the data folder, and this one only reads.
    """
    from swarmgate.app import open_gateway
    from swarmgate.server.logs import log_to_stderr

    async def opened(own: bool) -> T:
        async with open_gateway(config, own=own) as gateway:
            log_to_stderr(gateway.maskers.scrub, logging.ERROR)
            return await look(gateway)

    try:
        return run(lambda: opened(own=True)), False
    except FolderTaken as taken:
        _warn_if_outdated(config, taken.owner)  # What this release finds sound, that gateway may not enforce.
        return run(lambda: opened(own=False)), True


def _warn_if_outdated(config: "Config", owner: Owner) -> None:
    from swarmgate.onboarding.running import note_of, outdated

    if owner.url and (warning := outdated(note_of(config.path(config.data_dir), owner))):
        remark(f"Warning: {warning}")


def perform(context: typer.Context, operation: str, **arguments: object) -> Any:
    return perform_on(config_of(context), operation, **arguments)


def perform_on_running(context: typer.Context, operation: str, **arguments: object) -> Any:
    """Like `perform`, for an operation that must reach a running gateway even when its file is broken."""
    return perform_on(running_config(context), operation, **arguments)


def perform_on(config: "Config", operation: str, /, **arguments: object) -> Any:
    return perform_each(config, operation, [arguments])[0]


def perform_each(config: "Config", operation: str, arguments: Iterable[Mapping[str, object]]) -> list[Any]:
    """Perform an operation once for each set of arguments. If no gateway runs, the data folder is opened only once."""
    results = _perform(config, operation, deque(json.dumps(each).encode() for each in arguments))
    for result in results:
        # A "warning" in a tool's result is the connector's, and not the gateway's.
        if operation != "tools/call" and isinstance(result, dict) and "warning" in result:
            remark(f"Warning: {result['warning']}")
    return results


def _perform(config: "Config", operation: str, bodies: deque[bytes]) -> list[Any]:
    gives_up, results = time.monotonic() + _FOLDER_WAIT, []
    while bodies:
        try:
            results += run(lambda: _on_the_folder(config, operation, bodies))
            break
        except FolderTaken as taken:
            if taken.owner.url is None or time.monotonic() > gives_up:
                raise
            try:
                results += [_through_the_gateway(taken.owner.url, config.path(config.data_dir), operation, bodies[0])]
                bodies.popleft()
                gives_up = time.monotonic() + _FOLDER_WAIT
            except ConnectionRefusedError:  # The gateway has stopped listening, and will soon release the folder.
                time.sleep(_BETWEEN_TRIES)
            except SwarmgateError as error:  # An old gateway may not know the operation, an argument or a setting.
                if operation in _READ_FILES or any(words in str(error) for words in _UNKNOWN_TO_THE_GATEWAY):
                    _warn_if_outdated(config, taken.owner)
                raise
    return results


async def _on_the_folder(config: "Config", operation: str, bodies: Iterable[bytes]) -> list[Any]:
    DataFolder(config.path(config.data_dir)).release()  # This finds a running gateway before the slow imports.

    from swarmgate import admin
    from swarmgate.app import open_gateway
    from swarmgate.auth.tokens import OPERATOR
    from swarmgate.onboarding.running import StandIn
    from swarmgate.protocol.jsonrpc import RpcError, decode
    from swarmgate.server.logs import log_to_stderr

    if isinstance(config, StandIn):
        raise SwarmgateError("The gateway has just stopped, so nothing was done.")
    try:
        # The arguments get the same checks as in the admin API.
        arguments = [decode(body, config.limits.json_depth) for body in bodies]
    except RpcError as error:
        raise SwarmgateError(error.message) from None
    async with open_gateway(config, makes_calls=operation == "tools/call") as gateway:
        log_to_stderr(gateway.maskers.scrub, logging.ERROR)
        return [await admin.perform(admin.Admin(gateway, OPERATOR), operation, each) for each in arguments]


def _through_the_gateway(url: str, folder: Path, operation: str, body: bytes) -> Any:
    from http.client import HTTPException

    from swarmgate.auth.master_key import VARIABLE, MasterKey
    from swarmgate.onboarding.trust import connection_to

    master = MasterKey.load(folder)
    connection = connection_to(url, folder)
    headers = {"authorization": f"Bearer {master.cli_token}", "content-type": "application/json"}
    try:
        connection.request("POST", f"/api/{operation}", body, headers)
        response = connection.getresponse()
        answer = json.load(response)
    except ConnectionRefusedError:
        raise
    except (OSError, HTTPException, ValueError) as error:
        raise SwarmgateError(f"The gateway at {url} gave no answer: {error}") from None
    finally:
        connection.close()
    if response.status in (401, 429):
        raise SwarmgateError(f"The running gateway has another master key than {master.source}. Set {VARIABLE} to it.")
    if response.status != 200:
        raise SwarmgateError(answer["error"])
    return answer
