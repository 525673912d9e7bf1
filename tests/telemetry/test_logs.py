import json
import logging

import pytest

from swarmgate.server.logs import log_to_stderr
from tests.support.clock import eventually

SECRET = 'a "quoted"\\ secret, é'


@pytest.fixture
def restored_logging():
    root, own = logging.getLogger(), logging.getLogger("swarmgate")
    handlers, levels = root.handlers[:], (root.level, own.level)
    yield
    root.handlers[:] = handlers
    root.setLevel(levels[0])
    own.setLevel(levels[1])


async def test_a_json_line_is_scrubbed_before_it_is_escaped(start, capsys, restored_logging):
    running = await start({})
    await running.perform("secrets/set", name="odd", value=SECRET)
    log_to_stderr(running.gateway.maskers.scrub, as_json=lambda: True)
    try:
        raise ValueError(f"with {SECRET}")
    except ValueError:
        logging.getLogger("swarmgate.part").exception('got %s\n{"level": "forged"}', SECRET)
    [line] = map(json.loads, capsys.readouterr().err.splitlines())
    assert (line["level"], line["logger"]) == ("error", "swarmgate.part")
    assert line["message"] == 'got [REDACTED:secret]\n{"level": "forged"}'
    assert line["exception"].endswith("ValueError: with [REDACTED:secret]")


async def test_every_line_of_a_gateway_is_json_from_start_to_stop(project):
    async with project({"dead": {"command": "/nonexistent"}}, telemetry={"logs": "JSON"}).serve() as running:
        await eventually(lambda: "dead" in running.log.read_text())
    lines = [json.loads(line) for line in running.log.read_text().splitlines()]
    assert {line["level"] for line in lines} == {"info", "warning"}
    assert lines[-1]["message"].startswith("Stopping") and lines[-1]["time"].endswith("+00:00")
