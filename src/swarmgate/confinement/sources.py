"""Finds the source files of a server that lives in somebody's project, by following its imports.

The rest of the project, with its `.env` and its data, stays out of reach. A file that the server loads by a computed
name is not found here, and has to be listed under `sandbox.read`.
"""

import ast
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

_RELATIVE_IMPORT = re.compile(rb"""\b(?:from|import|require)\s{0,9}\(?\s{0,9}["'](\.\.?(?:/[^"'\n\0]{0,255})?)["']""")
_JAVASCRIPT = (".js", ".mjs", ".cjs", ".ts", ".mts", ".cts", ".json", ".node")
_OF_A_PROJECT = (".git", ".env", "pyproject.toml", "requirements.txt", "swarmgate.yaml")
# An editable install by setuptools names each package in a line of this form.
_EDITABLE_MAPPING = re.compile(r"^MAPPING\b[^=]*= *(\{.*\})$", re.MULTILINE)


def javascript_files(script: Path) -> Iterator[Path]:
    """Yield a script, what it imports from its own package, and the `node_modules` in which Node.js would look."""
    script = script.resolve()
    if installed := [each for each in script.parents if each.name == "node_modules"]:
        yield installed[-1]
        return
    above = [each for each in script.parents if each != Path.home().resolve() and each != each.parent]
    root = next((each for each in above if (each / "package.json").is_file()), script.parent)
    for folder in script.parents:
        yield from (each for name in ("node_modules", "package.json") if not (each := folder / name).is_symlink())
    seen, waiting = {script}, [script]
    while waiting:
        yield (file := waiting.pop())
        if not (manifest := file.with_name("package.json")).is_symlink():
            yield manifest
        for name in set(_RELATIVE_IMPORT.findall(file.read_bytes())):
            named = Path(os.path.realpath(file.parent / name.decode(errors="replace")))
            options = [named, *(Path(f"{named}{end}") for end in _JAVASCRIPT), named / "index.js"]
            found = next((each.resolve() for each in options if os.path.isfile(each)), None)
            if found and found.suffix in _JAVASCRIPT and found.is_relative_to(root) and found not in seen:
                seen.add(found)
                waiting.append(found)


def python_modules(files: Iterable[Path], names: Iterable[str], roots: Sequence[Path]) -> dict[str, Path]:
    """Return the modules and packages in `roots` that have one of `names`, or that `files` import, directly or not."""
    found: dict[str, Path] = {}
    waiting, seen = {*names, *(name for file in files for name in _imported_by(file))}, set()
    while waiting:
        seen.add(name := waiting.pop())
        options = (each for root in roots for each in (root / name, root / f"{name}.py"))
        if module := next((each for each in options if _is_module(each)), None):
            found |= (parts := _parts_of(module))
            sources = (file for part in parts.values() for file in (part.rglob("*.py") if part.is_dir() else [part]))
            waiting |= {each for file in sources for each in _imported_by(file)} - seen
    return found


def editable_modules(venv: Path) -> dict[str, Path]:
    """Return the packages that are installed in an environment as editable, and so stand in a project's folder."""
    found: list[Path] = []
    for file in venv.glob("lib/*/site-packages/*.pth"):
        for line in file.read_text(errors="replace").splitlines():
            if line.startswith("/"):
                found += (each.parent for each in Path(line.strip()).glob("*/__init__.py"))
                found += Path(line.strip()).glob("*.py")
    for file in venv.glob("lib/*/site-packages/__editable__*_finder.py"):
        for mapping in _EDITABLE_MAPPING.findall(file.read_text()):
            found += (Path(path + end) for path in ast.literal_eval(mapping).values() for end in ("", ".py"))
    return {name: part for each in found if _is_module(each) for name, part in _parts_of(each).items()}


def _parts_of(module: Path) -> dict[str, Path]:
    """Return a module by its file's name. Of a package that is also a project's top folder, return only the code."""
    is_package = (module / "__init__.py").exists() and not any((module / each).exists() for each in _OF_A_PROJECT)
    if module.is_file() or is_package:
        return {module.name: module}
    inner = (each for each in module.iterdir() if _is_module(each) and each.stem.isidentifier())
    return {f"{module.name}/{name}": part for each in inner for name, part in _parts_of(each).items()}


def _is_module(path: Path) -> bool:
    if os.path.islink(path):  # Unlike those of `Path`, these functions also take a name that is too long for a file.
        return False
    return any(path.glob("*.py")) if os.path.isdir(path) else path.suffix == ".py" and os.path.isfile(path)


def _imported_by(file: Path) -> Iterator[str]:
    # The server reports such a file itself, if it needs it. The parser raises the last two for deep nesting.
    with suppress(SyntaxError, ValueError, OSError, RecursionError, MemoryError):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (each.name.partition(".")[0] for each in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield node.module.partition(".")[0]
