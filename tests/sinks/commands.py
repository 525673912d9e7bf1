"""The command line, run in this process but off its loop, so that a gateway here can answer it."""

import asyncio

import pytest
from typer.testing import CliRunner

from swarmgate.cli import app
from swarmgate.errors import SwarmgateError


async def command(folder, *arguments, status=0):
    """Standard output and standard error."""
    words = ["-c", str(folder / "swarmgate.yaml"), *map(str, arguments)]
    result = await asyncio.to_thread(CliRunner().invoke, app, words, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


async def refused(folder, *arguments):
    with pytest.raises(SwarmgateError) as failure:
        await command(folder, *arguments)
    return str(failure.value)
