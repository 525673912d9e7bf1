"""`python -m swarmgate.sdk FILE` serves the connector in a file on stdio. A mistake is reported with its line."""

import importlib
import importlib.util
import sys
import traceback
from pathlib import Path
from typing import Any

from swarmgate.sdk.connector import Connector
from swarmgate.sdk.stdio import take_output

_SDK = Path(__file__).parent


def _load_file(path: Path) -> dict[str, Any]:
    if not (spec := importlib.util.spec_from_file_location("_connector", path)) or not spec.loader:
        raise ImportError("it is not a Python file")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return vars(module)


def _import_root(path: Path) -> Path:
    """Return the nearest folder above the file that is not a package."""
    return next(folder for folder in path.parents if not (folder / "__init__.py").exists())


def _load_globals(path: Path) -> dict[str, Any]:
    """Import the file and return its globals.

    A file in a package is imported as part of that package, so that its relative imports work.
    """
    sys.path.insert(0, str(root := _import_root(path)))
    if root == path.parent:
        return _load_file(path)
    return vars(importlib.import_module(".".join(path.relative_to(root).with_suffix("").parts)))


def _describe_error(error: Exception, path: Path) -> str:
    """Describe an error in one line, with the last place in the user's own code that it passed through."""
    if isinstance(error, SyntaxError):
        return f"{error.filename}:{error.lineno}: SyntaxError: {error.msg}"
    frames = (frame for frame in traceback.extract_tb(error.__traceback__) if Path(frame.filename).parent != _SDK)
    own = [frame for frame in frames if Path(frame.filename).is_relative_to(_import_root(path))]
    own = [frame for frame in own if "site-packages" not in frame.filename] or own
    place = f"{own[-1].filename}:{own[-1].lineno}" if own else path
    return f"{place}: {type(error).__name__}: {' '.join(str(error).split())}"


def main(path: Path) -> None:
    take_output()
    try:
        found = {id(value): value for value in _load_globals(path).values() if isinstance(value, Connector)}
    except Exception as error:
        sys.exit(_describe_error(error, path))
    if len(found) != 1:
        sys.exit(f"{path}: it must define exactly one swarmgate.sdk.Connector, and has {len(found)}")
    found.popitem()[1].run()


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
