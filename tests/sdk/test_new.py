"""`swarmgate new`: each template is generated, tested as it says, and served with the lines that were printed."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from starlette.staticfiles import StaticFiles

from swarmgate.errors import SwarmgateError
from swarmgate.sdk.testing import backward_imports
from tests.reload.deploy.conftest import esbuild  # noqa: F401
from tests.support.gateway import Project, text_of
from tests.support.servers import asgi_server


async def generate(cli, project, name, *options):
    """Gives the steps that it advises, of which the first is its test."""
    done = await cli("new", name, *options, folder=project.folder)
    (project.folder / "swarmgate.yaml").write_text(done.stdout)
    return [shlex.split(line, comments=True) for line in done.stderr.splitlines() if line.startswith("  ")]


def passes(project, test):
    tested = run(project, test)
    assert tested.returncode == 0 and " passed" in tested.stdout, tested.stdout + tested.stderr


def run(project, step):
    command = [Path(sys.executable).parent / step[0], *step[1:]]
    quiet = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "DENO_NO_UPDATE_CHECK": "1"}
    return subprocess.run(
        command, cwd=project.folder, env=os.environ | quiet, capture_output=True, text=True, timeout=90
    )


@pytest.fixture
def here(tmp_path, monkeypatch):
    (tmp_path / "my work é").mkdir()
    monkeypatch.chdir(tmp_path / "my work é")
    return Project(tmp_path / "my work é")


async def test_python(here, cli):
    await generate(cli, here, "wrong")
    test, call = await generate(cli, here, "3d-Shop")
    said = (await cli(*call[1:], folder=here.folder)).stdout
    assert json.loads(said.splitlines()[0])[0] == {"sku": "CHAIN-9", "stock": 120, "price_cents": 1850}
    assert "- 3d-Shop__set_stock: TYRE-28 is sold out" in said
    with next(here.folder.glob("wrong/*/models.py")).open("a") as models:
        models.write("\n\ndef late():\n    from . import tools\n")
    said = run(here, [*test, "wrong", "-vv"]).stdout
    assert "models.py:13: models must not import tools" in said
    assert set(re.findall(r"(?m)^3d-Shop/\S+ (\w+)", said)) == {"PASSED"}


@pytest.mark.usefixtures("esbuild")
async def test_typescript(here, cli):
    test, deploy, call = await generate(cli, here, "jot", "--language", "TypeScript")
    passes(here, test)
    await cli(*deploy[1:], folder=here.folder)
    assert json.loads((await cli(*call[1:], folder=here.folder)).stdout) == {"count": 1}


async def test_yaml(here, cli, stack):
    test, _, call = await generate(cli, here, "007", "-l", "yaml")
    passes(here, test)
    files = StaticFiles(directory=here.folder / "007/sample")
    api = await stack.enter_async_context(asgi_server(files))
    config = here.folder / "swarmgate.yaml"
    config.write_text(config.read_text().replace("http://127.0.0.1:8000", api) + "listen: 127.0.0.1:0\n")
    wire = await (await stack.enter_async_context(here.run())).wire()
    assert json.loads(text_of(await wire.call(call[-1])))[0] == {"sku": "CHAIN-9", "stock": 120}


async def test_nothing_is_overwritten_or_written_elsewhere(here, cli):
    (here.folder / "shop").mkdir()
    for name, said in (("shop", "already exists"), ("../shop", "letters and digits")):
        with pytest.raises(SwarmgateError, match=said):
            await cli("new", name, folder=here.folder)
    assert [each.name for each in here.folder.parent.rglob("*")] == [here.folder.name, "shop"]


@pytest.mark.parametrize(
    ("line", "wrong"),
    [
        ("import shop.tools", True),
        ("from shop import models, tools", True),
        ("from ..tools.orders import pay", True),
        ("from .tools import pay", False),
        ("import tools, shop.toolset", False),
        ("from ..models import Item", False),
    ],
)
def test_every_form_of_import_has_its_direction_checked(tmp_path, line, wrong):
    (tmp_path / "presenters").mkdir()
    for name in ("models.py", "tools.py"):
        (tmp_path / name).touch()
    (file := tmp_path / "presenters/items.py").write_text(f"\ufeff# Items\r\n{line}\r\n")
    package = type(sys)("shop")
    package.__path__ = [str(tmp_path)]
    assert backward_imports(package) == ([f"{file}:2: presenters must not import tools"] if wrong else [])
