import sys
from pathlib import Path

import pytest

from tests.pipeline.upstream import Upstream


@pytest.fixture
async def up(stack):
    return await stack.enter_async_context(Upstream().serving())


@pytest.fixture
def child():
    """`child(*args, **settings)` gives a connector's settings."""
    script = str(Path(__file__).with_name("child.py"))
    return lambda *args, **more: {"command": sys.executable, "args": ["-IS", script, *args], "era": "legacy", **more}
