import pytest

from tests.guards.shared_state_model.rig import open_rig
from tests.support.stores import RedisServer


@pytest.fixture(scope="session")
def unsynced_redis():
    with RedisServer(appendfsync="no") as server:
        yield server


@pytest.fixture(params=["memory", "redis"])
def redis(request):
    return request.getfixturevalue("unsynced_redis") if request.param == "redis" else None


@pytest.fixture
def rig_with(tmp_path, stack, redis):
    return lambda **settings: stack.enter_async_context(open_rig(tmp_path, redis, **settings))


@pytest.fixture
async def rig(rig_with):
    return await rig_with()
