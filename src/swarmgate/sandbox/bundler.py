"""Turns a path into a bundle. A built script is taken as it is, and an entry point is joined with what it imports.

No code of the project runs here, but a bundler copies into the script any file that the code imports. `Deno.bundle`
needs the read permission for each such file, and Deno lists every use of a permission in an audit file. That list is
checked before the script is accepted. Granting only the project's folder would not do, because Deno's check does not
follow links. Nor would a source map, because an input can bring a map of its own and so hide its name.
"""

import json
import os
import re
import subprocess
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

from deno import find_deno_bin

from swarmgate.config.units import show_size
from swarmgate.errors import SwarmgateError
from swarmgate.sandbox.bundle import Bundle

_TIME_LIMIT = 120  # These seconds include the first download of esbuild.
_SCRIPTS = (".js", ".cjs", ".mjs")
_SOURCES = (".ts", ".mts", ".cts", ".tsx", ".jsx", *_SCRIPTS)
_ENTRIES = ("index.ts", "index.js", "src/index.ts", "src/index.js")
_MANIFESTS = ("package.json", "deno.json", "deno.jsonc")

_BUNDLER = Path(__file__).with_name("bundler.js")
_OFFLINE = ("--no-remote", "--deny-import", "--no-lock", "--node-modules-dir=manual")
_ENV = {"NO_COLOR": "1", "DENO_NO_UPDATE_CHECK": "1", "DENO_NO_PROMPT": "1", "RUST_BACKTRACE": "0"}
_AUDIT_VARIABLE = "DENO_AUDIT_PERMISSIONS"
_CALLS_FOR_A_MODULE = re.compile(rb"""(?<![\w$.'"`])(?:require|import)\s*\(\s*["']""")
_REMOTE = "A remote import is outside the project. Install it as an npm package."
_COMPILE_ONLY = 'import vm from "node:vm"; new vm.Script(await new Response(Deno.stdin.readable).text());'


def check_size(size: int, limit: int) -> None:
    if size > limit:
        raise SwarmgateError(f"The bundle is larger than {show_size(limit)} (limits.bundle_size).")


def read_built(path: Path, limit: int) -> Bundle:
    try:
        with path.open("rb") as file:
            source = file.read(limit + 1)
    except OSError as error:
        raise SwarmgateError(f"Cannot read {path}: {error.strerror}.") from None
    check_size(len(source), limit)
    return Bundle(source)


def build(path: Path, limit: int, project: Path | None = None, private: Iterable[Path] = ()) -> Bundle:
    """Make a bundle of `path`. The paths in `private` may not be imported, even if they lie in the project."""
    entry = _entry_of(path)
    with TemporaryDirectory(prefix="swarmgate-") as name:
        scratch = Path(name)
        if entry.suffix.lower() in _SCRIPTS and _is_built(given := read_built(entry, limit), scratch):
            return given
        _fetch_esbuild(scratch)
        project, audit = project.resolve() if project else _project_of(entry), scratch / "permissions.jsonl"
        audit.touch()
        # The script comes on standard input, so that Deno looks for the project's settings from the entry's folder.
        command = ("run", "--unstable-bundle", "--allow-read=/", *_OFFLINE, "-", entry)
        done = _deno(*command, cwd=entry.parent, stdin=_BUNDLER.read_bytes(), env={_AUDIT_VARIABLE: str(audit)})
        loaded = _files_read(audit, entry.parent)
        _check_imports(loaded, project, [each.resolve() for each in private])
        if done.returncode:
            raise SwarmgateError(f"Cannot bundle {path}:\n{_failure_message(done)}")
        if entry not in loaded:
            raise SwarmgateError("This release of Deno does not say what it bundled, so the imports cannot be checked.")
        check_size(len(done.stdout), limit)
        return Bundle(done.stdout)


def _entry_of(path: Path) -> Path:
    if path.is_dir():
        if (found := next((path / each for each in _ENTRIES if (path / each).is_file()), None)) is None:
            raise SwarmgateError(f"{path} has none of {', '.join(_ENTRIES)}. Name the entry point itself.")
        path = found
    if not path.is_file():
        raise SwarmgateError(f"There is no file {path}.")
    if path.suffix.lower() not in _SOURCES:
        raise SwarmgateError(f"{path} is not TypeScript or JavaScript: its name ends in none of {' '.join(_SOURCES)}")
    return path.parent.resolve() / path.name


def _project_of(entry: Path) -> Path:
    """Return the nearest folder with a manifest. A stray manifest in the home folder, or above it, is ignored."""
    for folder in entry.parents:
        if Path.home().resolve().is_relative_to(folder):
            break
        if any((folder / each).is_file() for each in _MANIFESTS):
            return folder
    return entry.parent


def _is_built(bundle: Bundle, scratch: Path) -> bool:
    if bundle.is_fusion:
        return True
    if _CALLS_FOR_A_MODULE.search(bundle.source):
        return False
    (scratch / "compile.js").write_text(_COMPILE_ONLY)  # Compiling fails on an import or export statement.
    return not _deno("run", "--no-config", "--no-npm", "compile.js", cwd=scratch, stdin=bundle.source).returncode


def _fetch_esbuild(scratch: Path) -> None:
    """Have Deno download esbuild if it must, away from the project, whose `.npmrc` could choose another program."""
    (scratch / "empty.js").touch()
    if (done := _deno("bundle", "--no-config", "empty.js", cwd=scratch)).returncode:
        raise SwarmgateError(f"Deno could not get esbuild, which it downloads from npm once:\n{_failure_message(done)}")


def _files_read(audit: Path, cwd: Path) -> set[Path]:
    uses = map(json.loads, audit.read_bytes().splitlines())
    return {cwd / use["value"] for use in uses if use["permission"] == "read"}


def _check_imports(loaded: Iterable[Path], project: Path, private: list[Path]) -> None:
    packages = ((folder / "node_modules").resolve() for folder in (project, *project.parents))
    allowed = [project, *(each for each in packages if each.name == "node_modules")]
    for name in sorted(loaded):
        file = name.resolve()
        if any(map(file.is_relative_to, private)):
            raise SwarmgateError(f"The bundle imports {file}, which is the gateway's own.")
        if not any(map(file.is_relative_to, allowed)):
            link = "" if file == name else f" (through {name})"
            raise SwarmgateError(
                f"The bundle imports {file}{link}, which is outside the project {project} and its packages. "
                "Move it into the project, or name a wider one with --project."
            )


def _failure_message(done: "subprocess.CompletedProcess[bytes]") -> str:
    said = done.stderr.decode(errors="replace").partition("\nStack backtrace:")[0]
    noise = ("error: bundling failed", "hint: run with")
    lines = [line for line in said.splitlines() if not line.strip().startswith(noise) and "experimental" not in line]
    text = "\n".join(lines).strip().replace(", run again with the --allow-import flag", "")
    if "import access" in text or "--no-remote" in text:
        return f"{text}\n{_REMOTE}"
    if "Malformed package.json" in text:
        return f"{text}\nDeno reads it as plain JSON: save it without a byte order mark (BOM) or comments."
    if re.search("not a dependency|node_modules|Could not resolve", text):
        return f"{text}\nA package must be in package.json, and installed with `npm install`."
    return text


def _deno(
    *args: str | Path, cwd: Path, stdin: bytes = b"", env: dict[str, str] | None = None
) -> "subprocess.CompletedProcess[bytes]":
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("SWARMGATE_")}
    try:
        return subprocess.run(
            [find_deno_bin(), *args],
            cwd=cwd,
            env=inherited | _ENV | (env or {}),
            input=stdin,
            capture_output=True,
            timeout=_TIME_LIMIT,
        )
    except subprocess.TimeoutExpired:
        raise SwarmgateError(f"Bundling did not finish in {_TIME_LIMIT} seconds.") from None
