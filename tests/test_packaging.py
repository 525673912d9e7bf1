"""pyproject.toml and constraints.txt say what the code needs."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions, requires
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]


def imported():
    for file in (ROOT / "src/swarmgate").rglob("*.py"):
        if "templates" not in file.parts:
            for node in ast.walk(ast.parse(file.read_bytes())):
                if isinstance(node, ast.Import | ast.ImportFrom):
                    names = [node.module] if isinstance(node, ast.ImportFrom) else [each.name for each in node.names]
                    yield from (name.partition(".")[0] for name in names)


def test_the_dependencies_are_what_the_code_imports():
    optional = [each for extra, requirements in EXTRAS.items() if extra != "dev" for each in requirements]
    declared = {canonicalize_name(Requirement(each).name) for each in PROJECT["dependencies"] + optional}
    providers = packages_distributions()
    used = {
        module: declared & set(map(canonicalize_name, providers[module]))
        for module in set(imported()) - sys.stdlib_module_names - {"swarmgate"}
    }
    assert [module for module, found in used.items() if not found] == []
    assert declared - set().union(*used.values()) == {"pystemmer"}  # It is snowballstemmer that imports this one.


def private_names_of_dependencies(source):
    """Finds names such as `re2._Regexp` that start from an import, also in annotations that are in quotes."""
    nodes, imports = list(ast.walk(ast.parse(source))), {}
    for node in nodes:
        if isinstance(node, ast.Import):
            imports |= {each.asname or each.name.partition(".")[0]: each.name for each in node.names}
        elif isinstance(node, ast.ImportFrom):
            imports |= {each.asname or each.name: f"{node.module}.{each.name}" for each in node.names}
    foreign = {name: path for name, path in imports.items() if not path.startswith("swarmgate")}
    uses = [ast.unparse(node) for node in nodes if isinstance(node, ast.Attribute)]
    for hint in filter(None, (getattr(node, "annotation", getattr(node, "returns", None)) for node in nodes)):
        uses += re.findall(r"[\w.]+", ast.unparse(hint))
    names = [*foreign.values(), *(each for each in uses if each.partition(".")[0] in foreign)]
    return {each for each in names if re.match(r"[\w.]+\._[^_]", each) and each != "os._exit"}


def test_no_private_name_of_a_dependency_is_used():
    sample = "import a.b, c\nfrom d._e import f\ndef g() -> 'c._H': a.b._i(c.__name__)"
    assert private_names_of_dependencies(sample) == {"d._e.f", "c._H", "a.b._i"}
    files = (ROOT / "src/swarmgate").rglob("*.py")
    assert [(file, name) for file in files for name in private_names_of_dependencies(file.read_bytes())] == []


def test_the_constraints_pin_all_that_is_installed_and_nothing_else():
    lines = [line for line in (ROOT / "constraints.txt").read_text().splitlines() if not line.startswith("#")]
    assert [line for line in lines if not re.fullmatch(r"[\w.-]+==[\w.]+", line)] == []
    pins = [(canonicalize_name(name), version) for name, version in (line.split("==") for line in lines)]
    pinned = dict(pins)
    assert len(pinned) == len(pins)

    groups = (PROJECT["dependencies"], *EXTRAS.values())
    seen, waiting = set(), [Requirement(each) for group in groups for each in group]
    while waiting:
        wanted = waiting.pop()
        if (name := canonicalize_name(wanted.name)) == "swarmgate":
            continue
        assert name in pinned and wanted.specifier.contains(pinned[name], prereleases=True), wanted
        for extra in {(name, extra) for extra in ("", *wanted.extras)} - seen:
            seen.add(extra)
            needs = map(Requirement, requires(name) or ())
            waiting += [each for each in needs if not each.marker or each.marker.evaluate({"extra": extra[1]})]
    if sys.version_info[:2] == (3, 11) and sys.platform == "linux":  # elsewhere some of them are not needed
        assert pinned.keys() == {name for name, _ in seen}
