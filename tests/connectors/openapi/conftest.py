import json

import pytest

from tests.support.recording_api import recording_api


@pytest.fixture
async def api(stack):
    return await stack.enter_async_context(recording_api())


@pytest.fixture
def spec(api, tmp_path):
    """`spec(content, **settings)` saves a spec and gives its connector. A dict holds `paths` and what else it needs."""

    def save(content, **settings):
        if isinstance(content, dict):
            content = json.dumps({"openapi": "3.1.0", **content})
        path = tmp_path / f"spec{len(list(tmp_path.glob('spec*')))}"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return {"openapi": path.name, "base_url": api.url, **settings}

    return save
