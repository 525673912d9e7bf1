import pytest

from tests.state_model.rig import open_rig


@pytest.fixture
def rig_with(tmp_path, stack):
    return lambda **settings: stack.enter_async_context(open_rig(tmp_path, **settings))


@pytest.fixture
async def rig(rig_with):
    return await rig_with()
