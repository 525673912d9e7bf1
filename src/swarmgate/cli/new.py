"""`swarmgate new`. In a template's paths and texts, NAME stands for the connector's name."""

import os
import re
import sys
from enum import StrEnum
from pathlib import Path
from textwrap import indent
from typing import Annotated

import typer

from swarmgate.cli.app import app
from swarmgate.cli.output import remark
from swarmgate.errors import SwarmgateError

_TEMPLATES = Path(__file__).parent.parent / "templates"


class Language(StrEnum):
    PYTHON = "python"
    TYPESCRIPT = "typescript"
    YAML = "yaml"


# Each language has a kind of connector, a file, and any further settings.
_SETTINGS: dict[Language, tuple[str, str, dict[str, object]]] = {
    Language.PYTHON: ("python", "NAME_connector/tools.py", {}),
    Language.TYPESCRIPT: ("bundle", "bundle.js", {}),
    Language.YAML: ("manifest", "manifest.yaml", {"secrets": {"API_URL": "http://127.0.0.1:8000"}}),
}
_STEPS = {
    Language.PYTHON: ("pytest NAME   # after: pip install pytest", "swarmgate call NAME__list_items"),
    Language.TYPESCRIPT: (
        "deno test --no-check NAME",
        "swarmgate deploy NAME NAME   # what is deployed takes the place of bundle.js",
        """swarmgate call NAME__add '{"text": "Order more chain"}'""",
    ),
    Language.YAML: (
        "pytest NAME   # after: pip install pytest",
        "python -m http.server -b 127.0.0.1 -d NAME/sample 8000 &   # stands in for your API",
        "swarmgate call NAME__list_items",
    ),
}


def _named(text: str, name: str) -> str:
    package = re.sub(r"^(?=\d)|-", "_", f"{name.lower()}_connector")
    return re.sub(r"NAME(_connector)?", lambda found: package if found[1] else name, text)


def _copy(template: Path, name: str) -> None:
    try:
        Path(name).mkdir()
        for file in template.rglob("*.*"):
            if "__pycache__" not in file.parts:
                target = Path(name, _named(str(file.relative_to(template)), name))
                target.parent.mkdir(parents=True, exist_ok=True)
                target.write_text(_named(file.read_text(encoding="utf-8"), name), encoding="utf-8")
    except FileExistsError:
        raise SwarmgateError(f"{name} already exists here, and is left as it is. Choose another name.") from None
    except OSError as error:
        raise SwarmgateError(f"Cannot write {error.filename}: {error.strerror}.") from None


@app.command()
def new(
    context: typer.Context,
    name: Annotated[str, typer.Argument(help="The connector's name, and that of the new folder.")],
    language: Annotated[
        Language, typer.Option("--language", "-l", case_sensitive=False, help="What it is written in.")
    ] = Language.PYTHON,
) -> None:
    """Start a connector that works and has a test, and print its lines for swarmgate.yaml."""
    from ruamel.yaml import YAML

    from swarmgate.config.connectors import check_name
    from swarmgate.config.load import config_path

    try:
        check_name(name)
    except ValueError as error:
        raise SwarmgateError(f"{name!r} cannot be used: {error}.") from None
    _copy(_TEMPLATES / language, name)
    config, (kind, file, more) = config_path(context.obj), _SETTINGS[language]
    remark(f"Created {name}/. Put this in {config}:\n")
    path = os.path.relpath(Path(name, _named(file, name)), config.parent)
    YAML().dump({"connectors": {name: {kind: path, **more}}}, sys.stdout)
    sys.stdout.flush()
    remark("\nThen test it and try it:\n\n" + indent(_named("\n".join(_STEPS[language]), name), "  "))
