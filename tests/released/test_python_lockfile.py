"""Release 0.1.0 listed a Python connector's tools without an `outputSchema`, and so locked them without one."""

import json

from tests.sinks.commands import command
from tests.support.gateway import text_of

BILLING = '''\
from swarmgate.sdk import Connector, Model

connector = Connector("billing")


class Invoice(Model):
    cents: int


@connector.query(returns=Invoice)
def invoice():
    """One invoice."""
    return {"cents": 250}
'''


async def test_a_tool_that_was_locked_without_its_output_schema_is_served_as_locked(project, tmp_path):
    (tmp_path / "billing.py").write_text(BILLING)
    files = project({"billing": {"python": "billing.py"}})
    await command(tmp_path, "lock")
    locked = json.loads((lockfile := tmp_path / "swarmgate.lock").read_text())
    del locked["connectors"]["billing"]["tools"]["invoice"]["outputSchema"]
    lockfile.write_text(json.dumps(locked))
    async with files.run() as running:
        wire = await running.wire()
        assert text_of(await wire.call("billing__invoice")) == '{"cents":250}'
        assert "outputSchema" not in (await wire.tools())["billing__invoice"]
