import pytest

from tests.guards.lockfile.offers import offer, tool
from tests.support.gateway import write_config
from tests.support.quick import cli  # noqa: F401


@pytest.fixture
def shop(tmp_path):
    """`shop(name, **settings)` gives a connector whose tools answer with their process and their COLOUR."""

    def settings(name="shop", **rest):
        resources = [{"uri": f"doc://{name}", "name": name}]
        return offer(tmp_path, name, [tool("get"), tool("put", reads=False)], resources=resources) | rest

    return settings


@pytest.fixture
def reload(tmp_path):
    """`await reload(running, connectors, **settings)` rewrites the file, and has it read."""

    def rewrite(running, connectors, **settings):
        write_config(tmp_path, connectors, **settings)
        return running.perform("config/reload")

    return rewrite
