import pytest

from tests.connectors.bundles.scripts import fusion_script, own_script
from tests.support.quick import cli  # noqa: F401


@pytest.fixture
def run(start, tmp_path):
    """`await run(script, **connector)` serves it as the connector `b`. `settings` are the file's own."""

    async def serve(script, settings=None, **connector):
        (tmp_path / "b.js").write_bytes(script if isinstance(script, bytes) else script.encode())
        return await start({"b": {"bundle": "b.js", **connector}}, **settings or {})

    return serve


@pytest.fixture(params=[own_script, fusion_script], ids=["own", "fusion"])
def script(request):
    """The same connector in each contract."""
    return request.param()
