"""Downloads the package that an `npx` or `uvx` command names, once, into a folder of the connector's own.

The user's own npm or uv does the downloading, unconfined, so that their registries and credentials apply. None of the
package's code runs in that step. What must run afterwards, such as an install script, runs confined to the package's
folder. The server gets that folder read-only, and never sees npm, uv, their settings or their shared caches.
"""

import asyncio
import hashlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from swarmgate.children import CannotStart
from swarmgate.confinement.access import Program
from swarmgate.confinement.runtimes import head_of, locate, node_files, output_of, python_files

Build = Callable[[Program, Path], Awaitable[None]]
"""Runs a program to its end, confined, in a folder that it may write. Raises `CannotStart` if it fails."""


@dataclass(frozen=True)
class _Syntax:
    """The options of a runner that we can follow. Any other is refused, as it could run a package's code."""

    package: str  # These options name the package, and make the first argument the name of a program in it.
    valued: str
    flags: str
    ignored: str


_SYNTAX = {
    "npx": _Syntax(
        "-p --package",
        "--registry --userconfig --before --cache --loglevel",
        "--prefer-offline --prefer-online --offline --legacy-peer-deps --ignore-scripts",
        "-y --yes --yes=true -q --quiet -s --silent",
    ),
    "uvx": _Syntax(
        "--from",
        "-w --with -p --python -c --constraints --index --default-index -i --index-url --extra-index-url -f "
        "--find-links --index-strategy --keyring-provider --prerelease --resolution --exclude-newer --cache-dir "
        "--config-file --allow-insecure-host",
        "--no-index --offline --native-tls --system-certs --no-config -n --no-cache --refresh --managed-python "
        "--no-managed-python --no-python-downloads",
        "-q --quiet --isolated --no-progress --no-build -U --upgrade",
    ),
}
_FROM_REGISTRY = {
    "npx": re.compile(r"((?:@[\w.-]+/)?\w[\w.-]*)(?:@[^/:]+)?"),
    "uvx": re.compile(r"(\w[\w.-]*)(?:\[[\w, -]*\])?(?: *[@<>=!~][^/:]+)?"),
}
# `--ignore-scripts` does not keep every version of npm from building a dependency that comes from Git or a folder.
_NO_CHILDREN = """
for (const name of ["spawn", "spawnSync", "exec", "execSync", "execFile", "execFileSync", "fork"])
  require("child_process")[name] = () => {
    throw new Error("a dependency has to be built from source, which is not done outside the sandbox");
  };
"""
_SETTINGS = ("NPM_CONFIG_", "UV_")
_YOURSELF = "install the server yourself, and name its program as the command"


@dataclass(frozen=True)
class Request:
    """An `npx` or `uvx` command line, taken apart."""

    runner: str
    packages: tuple[str, ...]
    options: tuple[str, ...]
    program: str  # This is empty if the package's manifest is to say which of its programs is meant.
    args: tuple[str, ...]

    def name_of(self, package: str) -> str:
        found = _FROM_REGISTRY[self.runner].fullmatch(package)
        if not found or package.endswith((".tgz", ".tar.gz", ".whl", ".zip")):
            raise CannotStart(f"cannot be confined, as {self.runner} names a package outside a registry; {_YOURSELF}")
        return found[1]


class Manifest(msgspec.Struct):
    """What is read of a `package.json`. Published packages have values such as `"main": false`, which npm skips."""

    version: object = None
    main: object = None
    bin: object = None


def read_manifest(file: Path) -> Manifest:
    """Raises ValueError, with the file's name, if it is not a package's manifest."""
    try:
        return msgspec.convert(json.loads(file.read_bytes()), Manifest)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{file} cannot be read: {error}") from None


def request_of(command: Sequence[str]) -> Request | None:
    """Take a runner's command line apart, or return None for any other. Raises `CannotStart` if it is unusable."""
    match [Path(command[0]).name, *command[1:]]:
        case ["npx", *words] | ["npm", "exec" | "x", *words]:
            runner = "npx"
        case ["uvx", *words] | ["uv", "tool", "run", *words]:
            runner = "uvx"
        case _:
            return None
    syntax, packages, options = _SYNTAX[runner], [], []
    while words and words[0].startswith("-") and (word := words.pop(0)) != "--":
        option, has_value, value = word.partition("=")
        if option in (*syntax.package.split(), *syntax.valued.split()):
            value = value if has_value or not words else words.pop(0)
            if option in syntax.package.split():
                packages.append(value)
            else:
                options += [option, value]
        elif word in syntax.flags.split():
            options.append(word)
        elif word not in syntax.ignored.split():
            raise CannotStart(f"cannot be confined with {runner}'s option {option}; remove it, or {_YOURSELF}")
    if not words:
        raise CannotStart(f"cannot start, as its {runner} command names no package")
    first, *args = words
    if Path(command[0]).name == "npm" and "--" in args:
        args.remove("--")
    request = Request(runner, tuple(packages or [first]), tuple(options), first if packages else "", tuple(args))
    for package in request.packages:
        request.name_of(package)
    return request


def npm_program(request: Request, modules: Path) -> Path | None:
    """Return the program that npx would choose among the packages in `modules`, if they have it."""
    if request.program:
        return modules / ".bin" / request.program if (modules / ".bin" / request.program).exists() else None
    name = request.name_of(request.packages[0])
    if not (manifest := modules / name / "package.json").is_file():
        return None
    short, programs = name.rpartition("/")[2], read_manifest(manifest).bin
    named = programs if isinstance(programs, dict) else {short: programs}
    programs = {key: path for key, path in named.items() if isinstance(path, str)}
    chosen = next(iter(programs.values())) if len(set(programs.values())) == 1 else programs.get(short)
    return modules / name / chosen if chosen else None


async def download(request: Request, runner: str, env: Mapping[str, str], store: Path, build: Build) -> Program:
    """Return the package's program, and download the package first unless `store` has it."""
    store.mkdir(parents=True, exist_ok=True, mode=0o700)
    chosen = sorted((name, value) for name, value in env.items() if name.upper().startswith(_SETTINGS))
    # The server's own folder is never consulted, because a confined server may be able to write settings there.
    tool = await locate(runner, env, store)
    if request.runner == "npx":
        return await _from_npm(request, tool, env, store, build, chosen)
    return await _from_uv(request, tool, env, store, build, chosen)


async def _from_npm(
    request: Request, npx: Path, env: Mapping[str, str], store: Path, build: Build, settings: object
) -> Program:
    node = await locate(str(npx.with_name("node")) if npx.with_name("node").exists() else "node", env, store)
    npm = npx.resolve().with_name("npm-cli.js")
    if not npm.is_file():
        npm = node.resolve().parent.parent / "lib/node_modules/npm/bin/npm-cli.js"
    runtime, path = tuple(node_files(node)), f"{node.parent}:{env.get('PATH', os.defpath)}"

    async def install(folder: Path) -> None:
        (guard := folder / "no-children.cjs").write_text(_NO_CHILDREN)
        fixed = ["--prefix", str(folder), "--no-audit", "--no-fund", "--no-update-notifier", "--loglevel=error"]
        fixed += ["--ignore-scripts", "--global=false", "--package-lock", "--save"]
        command = [str(node), "--require", str(guard), str(npm), "install", *request.options, *fixed, *request.packages]
        await output_of(command, env, folder, "downloading its package")
        installed = json.loads((folder / "package-lock.json").read_bytes())["packages"].values()
        if "--ignore-scripts" not in request.options and any(each.get("hasInstallScript") for each in installed):
            # The headers are for native modules, which node-gyp would otherwise download.
            prefix = node.resolve().parent.parent
            read = (*runtime, npm.parent.parent, prefix / "include/node")
            rebuild = (str(node), str(npm), "rebuild", "--no-update-notifier", "--loglevel=error")
            await build(_program(rebuild, read, PATH=path, npm_config_nodedir=str(prefix)), folder)

    # A native module fits only the Node.js that it was built for.
    folder = await _once(store, [request.packages, request.options, settings, str(node.resolve())], install)
    script = npm_program(request, folder / "node_modules")
    if script is None or not (script := script.resolve()).is_relative_to(folder) or not script.is_file():
        raise CannotStart("cannot start, as its package has no such program; write: npx --package PACKAGE PROGRAM")
    start = (str(node),) if re.match(r"#!.*\bnode\b", head_of(script)) else ()
    path = f"{folder}/node_modules/.bin:{path}"
    return _program((*start, str(script), *request.args), (folder, *runtime), PATH=path)


async def _from_uv(
    request: Request, uvx: Path, env: Mapping[str, str], store: Path, build: Build, settings: object
) -> Program:
    name = request.name_of(request.packages[-1])
    venv = re.sub(r"[-_.]+", "-", name).lower()

    def python_of(folder: Path) -> Path:
        return (folder / venv / "bin/python").resolve()

    async def install(folder: Path) -> None:
        # To compile, uv would start the new environment's Python, which runs the code in any `.pth` file. With links
        # in place of copies, the package's files would be the very ones in uv's cache.
        fixed = ["--quiet", "--no-build", "--no-compile-bytecode", "--link-mode=copy"]
        command = [str(uvx.resolve().with_name("uv")), "tool", "install", *request.options, *fixed]
        places = {"UV_TOOL_DIR": str(folder), "UV_TOOL_BIN_DIR": str(folder / ".bin")}
        await output_of([*command, request.packages[-1]], {**env, **places}, folder, "downloading its package")
        # The server cannot save bytecode, so it would compile every module at every start.
        code = "import compileall; compileall.compile_dir('.', quiet=2)"
        python = python_of(folder)
        await build(_program((str(python), "-I", "-S", "-c", code), tuple(python_files(python))), folder)

    def is_usable(folder: Path) -> bool:
        return python_of(folder).exists()

    folder = await _once(store, [request.packages, request.options, settings], install, is_usable)
    scripts = folder / venv / "bin"
    program = scripts / (request.program or name)
    if not program.is_file():
        raise CannotStart(f"cannot start, as its package has no {program.name}; write: uvx --from PACKAGE PROGRAM")
    read = (folder, *python_files(python_of(folder)))
    return _program((str(program), *request.args), read, PATH=f"{scripts}:{env.get('PATH', os.defpath)}")


def _program(command: tuple[str, ...], read: tuple[Path, ...], **env: str) -> Program:
    return Program(command, tuple(each.resolve() for each in read if each.exists()), env)


async def _once(
    store: Path,
    identity: object,
    install: Callable[[Path], Awaitable[None]],
    is_usable: Callable[[Path], bool] = Path.is_dir,
) -> Path:
    """Return the folder that `install` has filled. A link marks it as whole, so a download that broke off is unused."""
    # An environment has its own path written into its scripts, so a data folder that was moved downloads again.
    link = store / hashlib.sha256(json.dumps([identity, str(store.resolve())]).encode()).hexdigest()[:16]
    if link.is_symlink() and not is_usable(link):
        link.unlink(missing_ok=True)
    if not link.exists():
        folder = Path(tempfile.mkdtemp(prefix=f"{link.name}-", dir=store)).resolve()
        try:
            await install(folder)
            with suppress(FileExistsError):  # Another start was quicker.
                link.symlink_to(folder.name)
        finally:
            if link.resolve() != folder:
                await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)
        await asyncio.to_thread(_delete_old, link)
    os.utime(link, follow_symlinks=False)
    return link.resolve()


def _delete_old(newest: Path) -> None:
    """Delete a connector's earlier downloads, but for the one that was started last, which may still be running."""
    with suppress(FileNotFoundError):  # Another start is doing the same.
        earlier = [each for each in newest.parent.iterdir() if each.is_symlink() and each != newest]
        for link in sorted(earlier, key=lambda each: each.lstat().st_mtime_ns)[:-1]:
            folder = link.parent / link.readlink().name
            link.unlink()
            shutil.rmtree(folder, ignore_errors=True)
