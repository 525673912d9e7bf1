import os
from base64 import b64encode
from pathlib import Path

import pytest

import swarmgate
from swarmgate.auth.master_key import MasterKey
from swarmgate.errors import SwarmgateError
from swarmgate.sandbox.bundler import build
from tests.support.outside import CACHE, cached, missing
from tests.support.quick import cli  # noqa: F401

TEMPLATE = Path(swarmgate.__file__).parent / "templates/typescript"


def saying(word, tool="say"):
    """A built bundle. Its tool answers with the word, after `wait` milliseconds."""
    return f"""swarmgate.connector({{tools: {{
      {tool}: {{verb: "query", async handler({{wait}}) {{
        if (wait) await new Promise((done) => setTimeout(done, wait));
        return "{word}";
      }}}},
      count: {{handler: (_, {{state}}) => String(state.n = (state.n ?? 0) + 1)}},
    }}}});"""


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder


def sent(source):
    return b64encode(source.encode()).decode()


async def deploy(gateway, name, source):
    return await gateway.perform("bundles/deploy", name=name, bundle=sent(source))


async def refusal(gateway, operation, **arguments):
    auth = {"authorization": f"Bearer {MasterKey.load().cli_token}"}
    async with gateway.http.post(f"{gateway.url}/api/{operation}", json=arguments, headers=auth) as response:
        assert response.status == 400, await response.text()
        return (await response.json())["error"]


@pytest.fixture
def esbuild(monkeypatch):
    """Deno downloads it at first use, here into .cache."""

    def download(folder):
        try:
            build(TEMPLATE, 100_000)
        except SwarmgateError as error:
            if "could not get esbuild" not in str(error):
                raise
            missing(str(error))

    monkeypatch.setenv("DENO_DIR", os.fspath(CACHE / "esbuild"))
    cached("esbuild", download)
