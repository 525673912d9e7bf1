"""`python -m swarmgate.sdk FILE`: serve the connector in a file on stdio. A mistake is reported with its place."""

import importlib
import importlib.util
import sys
import traceback
from pathlib import Path
from typing import Any

from swarmgate.sdk.connector import Connector
from swarmgate.sdk.stdio import take_output

_SDK = Path(__file__).parent


def _load_alone(path: Path) -> dict[str, Any]:
    if not (spec := importlib.util.spec_from_file_location("_connector", path)) or not spec.loader:
        raise ImportError("it is not a Python file")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return vars(module)


def _root(path: Path) -> Path:
    return next(folder for folder in path.parents if not (folder / "__init__.py").exists())


def _names_in(path: Path) -> dict[str, Any]:
    """A file in a package is imported as part of it, so that its relative imports work."""
    sys.path.insert(0, str(root := _root(path)))
    if root == path.parent:
        return _load_alone(path)
    return vars(importlib.import_module(".".join(path.relative_to(root).with_suffix("").parts)))


def _place(error: Exception, path: Path) -> str:
    if isinstance(error, SyntaxError):
        return f"{error.filename}:{error.lineno}: SyntaxError: {error.msg}"
    frames = (frame for frame in traceback.extract_tb(error.__traceback__) if Path(frame.filename).parent != _SDK)
    own = [frame for frame in frames if Path(frame.filename).is_relative_to(_root(path))]
    own = [frame for frame in own if "site-packages" not in frame.filename] or own
    place = f"{own[-1].filename}:{own[-1].lineno}" if own else path
    return f"{place}: {type(error).__name__}: {' '.join(str(error).split())}"


def main(path: Path) -> None:
    take_output()
    try:
        found = {id(value): value for value in _names_in(path).values() if isinstance(value, Connector)}
    except Exception as error:
        sys.exit(_place(error, path))
    if len(found) != 1:
        sys.exit(f"{path}: it must define exactly one swarmgate.sdk.Connector, and has {len(found)}")
    found.popitem()[1].run()


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
