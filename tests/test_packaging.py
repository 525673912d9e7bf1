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
    declared = {canonicalize_name(Requirement(each).name) for each in PROJECT["dependencies"] + EXTRAS["fleet"]}
    providers = packages_distributions()
    used = {
        module: declared & set(map(canonicalize_name, providers[module]))
        for module in set(imported()) - sys.stdlib_module_names - {"swarmgate"}
    }
    assert [module for module, found in used.items() if not found] == []
    assert declared - set().union(*used.values()) == set()


def test_the_constraints_pin_all_that_is_installed_and_nothing_else():
    lines = [line for line in (ROOT / "constraints.txt").read_text().splitlines() if not line.startswith("#")]
    assert [line for line in lines if not re.fullmatch(r"[\w.-]+==[\w.]+", line)] == []
    pins = [(canonicalize_name(name), version) for name, version in (line.split("==") for line in lines)]
    pinned = dict(pins)
    assert len(pinned) == len(pins)

    seen, waiting = set(), [Requirement(each) for each in PROJECT["dependencies"] + EXTRAS["fleet"] + EXTRAS["dev"]]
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
