"""The direction of a connector's imports: tools use presenters, and presenters use models."""

import ast
from collections.abc import Iterator
from importlib.util import resolve_name
from pathlib import Path
from types import ModuleType

LAYERS = ("models", "presenters", "tools")  # each is a module or a folder of the package


def _imports(file: Path, package: str) -> Iterator[tuple[int, str]]:
    for node in ast.walk(ast.parse(file.read_bytes(), file)):
        if isinstance(node, ast.Import):
            yield from ((node.lineno, each.name) for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            origin = resolve_name("." * node.level + (node.module or ""), package)
            yield from ((node.lineno, f"{origin}.{each.name}") for each in node.names)


def backward_imports(package: ModuleType) -> list[str]:
    """Each import that leads the wrong way, with its file and line."""
    folder, name = Path(package.__path__[0]), package.__name__
    found = []
    for rank, layer in enumerate(LAYERS):
        if not (files := sorted([*folder.glob(f"{layer}.py"), *folder.glob(f"{layer}/**/*.py")])):
            raise FileNotFoundError(f"{folder} has neither {layer}.py nor a folder {layer}")
        for file in files:
            for line, imported in _imports(file, ".".join([name, *file.parent.relative_to(folder).parts])):
                wrong = (later for later in LAYERS[rank + 1 :] if f"{imported}.".startswith(f"{name}.{later}."))
                found += [f"{file}:{line}: {layer} must not import {later}" for later in wrong]
    return list(dict.fromkeys(found))
