"""Calls the manifest's tools through a gateway of its own, with the folder `sample` as the API."""

import json
import os
import subprocess
import sys
from base64 import b64encode
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path
from threading import Thread

import pytest

HERE = Path(__file__).parent


@pytest.fixture
def call(tmp_path, monkeypatch):
    monkeypatch.setenv("SWARMGATE_MASTER_KEY", b64encode(os.urandom(32)).decode())

    def call(tool, **arguments):
        command = [sys.executable, "-m", "swarmgate", "-c", config, "call", tool, json.dumps(arguments)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60)
        assert done.returncode == 0, done.stdout + done.stderr
        return json.loads(done.stdout.splitlines()[0])

    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=HERE / "sample")) as api:
        Thread(target=api.serve_forever).start()
        secrets = {"API_URL": f"http://127.0.0.1:{api.server_port}"}
        connector = {"manifest": str(HERE / "manifest.yaml"), "secrets": secrets, "prefix": False}
        config = tmp_path / "swarmgate.yaml"
        config.write_text(json.dumps({"connectors": {"api": connector}}))
        yield call
        api.shutdown()


def test_only_extracted_fields_leave(call):
    assert call("list_items") == [{"sku": "CHAIN-9", "stock": 120}, {"sku": "TYRE-28", "stock": 0}]
