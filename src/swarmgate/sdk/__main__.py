"""`python -m swarmgate.sdk FILE`: serve the connector in a file on stdio. A mistake is reported with its place."""

import importlib
import importlib.util
import sys
import traceback
from pathlib import Path
from typing import Any

from swarmgate.sdk.connector import Connector
from swarmgate.sdk.stdio import take_output


def _load_alone(path: Path) -> dict[str, Any]:
    if not (spec := importlib.util.spec_from_file_location("_connector", path)) or not spec.loader:
        raise ImportError("it is not a Python file")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return vars(module)


def _names_in(path: Path) -> dict[str, Any]:
    """A file in a package is imported as part of it, so that its relative imports work."""
    root = path.parent
    while (root / "__init__.py").exists():
        root = root.parent
    sys.path.insert(0, str(root))
    if root == path.parent:
        return _load_alone(path)
    return vars(importlib.import_module(".".join(path.relative_to(root).with_suffix("").parts)))


def _place(error: Exception, path: Path) -> str:
    if isinstance(error, SyntaxError):
        return f"{error.filename}:{error.lineno}: SyntaxError: {error.msg}"
    own = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename.startswith(str(path.parent))]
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
