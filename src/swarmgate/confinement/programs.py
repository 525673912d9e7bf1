"""Works out what a confined server's command line really runs, and what that program must be able to read.

`runtimes` sees through shims and knows the interpreters, `sources` follows the imports of a script in a project, and
`packages` stands in for `npx` and `uvx`. Anything else is a single file.
"""

import asyncio
import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from swarmgate.children import CannotStart
from swarmgate.confinement import runtimes, sources
from swarmgate.confinement.access import Program
from swarmgate.confinement.packages import Build, Request, download, npm_program, read_manifest, request_of

_CONTAINER = "a container is started by a service outside the sandbox; remove sandbox"
_DOWNLOADER = "it installs packages while it runs; use npx or uvx, or name the installed program"
_UNCONFINABLE = {"docker": _CONTAINER, "podman": _CONTAINER} | dict.fromkeys(
    ("bunx", "pnpx", "pnpm", "yarn", "npm", "pipx", "poetry"), _DOWNLOADER
)
_UNCONFINABLE["uv"] = "it installs packages while it runs; run uv sync, and name the program in .venv/bin"
_NODE_PRELOADS = ("-r", "--require", "--import", "--loader", "--experimental-loader")


def refuse_unconfinable(command: Sequence[str]) -> None:
    """Raise `CannotStart` for a command line that cannot work under any `sandbox`."""
    name = Path(command[0]).name
    if request_of(command) is None and name in _UNCONFINABLE:
        raise CannotStart(f"cannot be confined when {name} starts it, as {_UNCONFINABLE[name]}")


async def resolve_program(
    command: Sequence[str], env: Mapping[str, str], folder: Path, store: Path, build: Build
) -> Program:
    """Find what a command line runs in `folder`, and what that must read. It is called before every confined start.

    `store` is a folder of this connector's own, which no confined server can write. Raises `CannotStart`.
    """
    refuse_unconfinable(command)
    try:
        if request := request_of(command):
            if not (local := installed_program(request, folder)):
                runner = str(folder / os.path.expanduser(command[0])) if "/" in command[0] else command[0]
                return await download(request, runner, env, store, build)
            command = [str(local), *request.args]
        return await local_program(command, env, folder, store)
    except (OSError, ValueError) as error:
        raise CannotStart(f"cannot start, as its program could not be prepared: {error}") from None


async def local_program(command: Sequence[str], env: Mapping[str, str], folder: Path, store: Path | None) -> Program:
    """Find a program that needs no download. With no `store`, nothing is written, and it is not made ready to run."""
    program, args = await runtimes.locate(command[0], env, folder), list(command[1:])
    files = [program]
    if os.access(program, os.R_OK) and (named := runtimes.interpreter_of(program)):
        program, args = await runtimes.locate(named[0], env, folder), [*named[1:], str(program), *args]
    return await asyncio.to_thread(_with_needs, program, args, files, env, folder, store)


def installed_program(request: Request, folder: Path) -> Path | None:
    """Return the program in a project's `node_modules` that npx would run in place of downloading one."""
    if request.runner != "npx":
        return None
    for modules in (each / "node_modules" for each in (folder, *folder.parents)):
        if all(_is_installed(request, each, modules) for each in request.packages):
            return npm_program(request, modules)
        if not request.program and (program := modules / ".bin" / request.packages[0]).is_file():
            return program
    return None


def _is_installed(request: Request, package: str, modules: Path) -> bool:
    manifest = modules / (name := request.name_of(package)) / "package.json"
    return manifest.is_file() and package in (name, f"{name}@{read_manifest(manifest).version}")


def _with_needs(
    program: Path, args: list[str], files: list[Path], env: Mapping[str, str], folder: Path, store: Path | None
) -> Program:
    added = {}
    if runtimes.is_node(program):
        files += runtimes.node_files(program)
        files += (each for script in _node_scripts(args, folder) for each in sources.javascript_files(script))
    elif runtimes.is_python(program):
        files += runtimes.python_files(program)
        venv = runtimes.venv_of(program)
        scripts, modules = _python_sources(args, env, folder)
        modules = (sources.editable_modules(venv) if venv else {}) | modules
        files += [*scripts, *modules.values()]
        if modules and store:
            files.append(links := _linked(modules, store))
            added["PYTHONPATH"] = os.pathsep.join(filter(None, [str(links), env.get("PYTHONPATH")]))
        if not venv and (packages := list(Path.home().glob(".local/lib/python3*/site-packages"))):
            files += packages  # `pip install --user` puts them in the home folder, and the server gets another.
            added["PYTHONUSERBASE"] = str(Path.home() / ".local")
    if (runtimes.is_node(program) or runtimes.is_python(program)) and program.parent.resolve() != Path("/usr/bin"):
        # A process that the server starts must find this interpreter, and not a shim that it cannot run.
        added["PATH"] = f"{program.parent}:{env.get('PATH', os.defpath)}"
    read = dict.fromkeys(each.resolve() for each in [program, *files] if os.path.exists(each))
    return Program((str(program), *args), tuple(read), added)


def _node_scripts(args: Iterable[str], folder: Path) -> Iterator[Path]:
    """Yield the script of a Node.js command line, and the files that it loads first."""
    for word in (words := iter(args)):
        option, has_value, value = word.partition("=")
        if option in ("-e", "--eval", "-p", "--print"):
            return
        if option in _NODE_PRELOADS:
            yield from filter(Path.is_file, [folder / (value if has_value else next(words, ""))])
        elif not word.startswith("-"):
            named = folder / word
            if (manifest := named / "package.json").is_file() and isinstance(main := read_manifest(manifest).main, str):
                named /= main
            if script := next(filter(Path.is_file, [named, Path(f"{named}.js"), named / "index.js"]), None):
                yield script
            return


def _python_sources(args: Sequence[str], env: Mapping[str, str], folder: Path) -> tuple[list[Path], dict[str, Path]]:
    """Return the script of a Python command line, if it has one, and the modules that come from beside it."""
    roots = [folder / each for each in env.get("PYTHONPATH", "").split(os.pathsep) if each]
    words = list(args)
    while words and words[0].startswith("-") and words[0] not in ("-m", "-c"):
        del words[: 2 if words[0] in ("-W", "-X") else 1]
    match words:
        case ["-m", "swarmgate.sdk", file]:
            script = folder / file
            root = next(each for each in script.parents if not (each / "__init__.py").exists())
            package = script.relative_to(root).parts[:-1][:1]
            return [script], sources.python_modules([script], package, [root, *roots])
        case ["-m", module, *_]:
            return [], sources.python_modules([], [module.partition(".")[0]], [folder, *roots])
        case [file, *_] if (script := (folder / file).resolve()).is_file():
            return [script], sources.python_modules([script], [], [script.parent, *roots])
    return [], {}


def _linked(modules: Mapping[str, Path], store: Path) -> Path:
    """Return a folder of links to the modules. Python finds a module by listing its folder, which is not granted."""
    identity = json.dumps({name: str(path) for name, path in modules.items()}, sort_keys=True)
    links = store / f"modules-{hashlib.sha256(identity.encode()).hexdigest()[:16]}"
    for name, path in modules.items():
        (links / name).parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            (links / name).symlink_to(path)
    return links
