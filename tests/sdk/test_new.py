"""`swarmgate new`: each template is generated, tested as it says, and served with the lines that were printed."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from starlette.staticfiles import StaticFiles

from swarmgate.sdk.testing import backward_imports
from tests.deploy.conftest import esbuild  # noqa: F401
from tests.support.gateway import Project, text_of
from tests.support.servers import asgi_server


def generate(project, name, *options):
    """Gives the steps that it advises, of which the first, its test, has passed."""
    done = project.cli("new", name, *options)
    (project.folder / "swarmgate.yaml").write_text(done.stdout)
    steps = [shlex.split(line, comments=True) for line in done.stderr.splitlines() if line.startswith("  ")]
    tested = run(project, steps[0])
    assert tested.returncode == 0 and " passed" in tested.stdout, tested.stdout + tested.stderr
    return steps


def run(project, step):
    command = [Path(sys.executable).parent / step[0], *step[1:]]
    quiet = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "DENO_NO_UPDATE_CHECK": "1"}
    return subprocess.run(
        command, cwd=project.folder, env=os.environ | quiet, capture_output=True, text=True, timeout=90
    )


@pytest.fixture
def here(tmp_path):
    (tmp_path / "my work é").mkdir()
    return Project(tmp_path / "my work é")


def test_python(here):
    test, call = generate(here, "3d-Shop")
    said = here.cli(*call[1:]).stdout
    assert json.loads(said.splitlines()[0])[0] == {"sku": "CHAIN-9", "stock": 120, "price_cents": 1850}
    assert "- 3d-Shop__set_stock: TYRE-28 is sold out" in said
    with next(here.folder.rglob("models.py")).open("a") as models:
        models.write("\n\ndef late():\n    from . import tools\n")
    assert "models.py:13: models must not import tools" in run(here, [*test, "-vv"]).stdout


@pytest.mark.usefixtures("esbuild")
def test_typescript(here):
    _, deploy, call = generate(here, "jot", "--language", "TypeScript")
    here.cli(*deploy[1:])
    assert json.loads(here.cli(*call[1:]).stdout) == {"count": 1}


async def test_yaml(here, stack):
    *_, call = generate(here, "007", "-l", "yaml")
    files = StaticFiles(directory=here.folder / "007/sample")
    api = await stack.enter_async_context(asgi_server(files))
    config = here.folder / "swarmgate.yaml"
    config.write_text(config.read_text().replace("http://127.0.0.1:8000", api) + "listen: 127.0.0.1:0\n")
    wire = await (await stack.enter_async_context(here.run())).wire()
    assert json.loads(text_of(await wire.call(call[-1])))[0] == {"sku": "CHAIN-9", "stock": 120}


def test_nothing_is_overwritten_or_written_elsewhere(here):
    (here.folder / "shop").mkdir()
    for name, said in (("shop", "already exists"), ("../shop", "letters and digits")):
        done = here.cli("new", name, check=False)
        assert done.returncode == 1 and said in done.stderr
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
