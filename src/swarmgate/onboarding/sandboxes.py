"""The `sandbox` that `init --confine` and `add --confine` write for the servers whose needs are known.

A server is left as it is, with the reason, whenever a sandbox would keep it from its work or would not start.
"""

import hashlib
import os
import re
import shutil
import subprocess
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from platformdirs import user_data_path
from pydantic import ValidationError

from swarmgate.admin.check import describe_sandbox
from swarmgate.children import CannotStart, inherited_environment
from swarmgate.config.connectors import ChildConfig, CommandConfig
from swarmgate.config.errors import problem_of
from swarmgate.config.load import load_text
from swarmgate.config.models import Config
from swarmgate.config.sandbox import SandboxConfig
from swarmgate.confinement.access import OffLimits, listed_among, real, written_by_any
from swarmgate.confinement.packages import request_of
from swarmgate.confinement.programs import installed_program, refuse_unconfinable
from swarmgate.confinement.support import why_not_enforceable
from swarmgate.errors import SwarmgateError
from swarmgate.onboarding import yaml_text
from swarmgate.onboarding.local_programs import LocalPrograms, filled
from swarmgate.onboarding.recipes import FILESYSTEM, GIT, MEMORY, places_of
from swarmgate.onboarding.variables import literal
from swarmgate.protocol.jsonrpc import Json

_MEMORY_FILE = "MEMORY_FILE_PATH"
_MEMORY_CODE = "node_modules/@modelcontextprotocol/server-memory/dist"
_DATA_FILE = re.compile(r"(?i).*\.(?:db|sqlite3?)(?:-journal|-wal|-shm)?|\.DS_Store")
_OF_A_PROJECT = (".git", ".mcp.json", ".cursor/mcp.json", ".vscode/mcp.json")
_RUNTIME = re.compile(r"npx|npm|uvx?|node|python[\d.]*")


@dataclass
class Plan:
    """What confines one server: its settings, and what must be on the disk before it starts."""

    sandbox: Json = field(default_factory=dict)
    env: dict[str, str] = field(default_factory=dict)
    new_folder: Path | None = None
    copy: tuple[Path, Path] | None = None
    notes: list[str] = field(default_factory=list)

    def prepare(self) -> None:
        try:
            if self.new_folder:
                self.new_folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if self.copy:
                source, target = self.copy
                shutil.copy2(source, draft := target.with_suffix(".part"))
                draft.replace(target)
        except OSError as error:
            raise SwarmgateError(f"its data could not be put in place: {error}") from None


@dataclass(frozen=True)
class _Server:
    name: str
    connector: CommandConfig
    config: Config
    command: list[str]
    args: list[str]  # These follow the name of its package.

    @property
    def folder(self) -> Path:
        return self.connector.folder_for(None, self.config.path)

    def option(self, *names: str) -> str | None:
        words = [part for word in self.args for part in (word.split("=", 1) if word.startswith("--") else [word])]
        return next((words[at + 1] for at, word in enumerate(words[:-1]) if word in names), None)

    def variable(self, name: str) -> str:
        inherited = os.environ.get(name, "") if self.connector.inherit_env == "caller" else ""
        return filled(self.connector.env[name]) if name in self.connector.env else inherited

    def path(self, word: str) -> Path:
        if "\0" in word:
            raise SwarmgateError("one of its paths is a secret, which sandbox cannot name")
        if self.connector.cwd == "caller" and not word.startswith(("/", "~")):
            raise SwarmgateError(f"its path {word} starts from the agent's folder; give the full path")
        return Path(os.path.normpath(self.folder / os.path.expanduser(word)))

    def entry(self, word: str) -> str:
        """Return the entry of `write` for a folder that the server is given."""
        if self.connector.cwd == "caller" and Path(word) == Path():
            return self.callers_folder()
        if Path.home().resolve().is_relative_to(real(path := self.path(word))):
            raise SwarmgateError(f"it is given {path}, which is or holds your home folder; give it a narrower one")
        return literal(str(path))

    def callers_folder(self) -> str:
        """Return `caller`, unless an agent is likely to work in a folder that the server would be refused."""
        own = self.config.file.parent
        likely = [each for each in (own, *own.parents) if any((each / mark).exists() for mark in _OF_A_PROJECT)]
        likely = [each for each in likely if real(each) != real(Path.home())]
        for project in self.config.projects_of(self.connector) or likely:
            OffLimits(self.config, is_written=True).refuse(real(project), "the agent's folder")
        return "caller"


def _filesystem(server: _Server) -> Plan:
    folders = [server.entry(each) for each in server.args]
    if server.connector.roots == "caller":  # The client's roots take the place of the folders in the arguments.
        folders.append(server.callers_folder())
    if not folders:
        raise SwarmgateError("its arguments name no folder")
    return Plan({"write": list(dict.fromkeys(folders))})


def _git(server: _Server) -> Plan:
    given = server.option("--repository", "-r")
    if given is None and server.connector.cwd != "caller":
        raise SwarmgateError("it may be asked for any repository; name one with --repository")
    entry = server.entry(given or ".")
    repository = Path("/") if entry == "caller" else server.path(given or ".")
    if entry != "caller" and not (repository / ".git").is_dir():
        raise SwarmgateError(f"{repository} does not hold a .git folder of its own")
    # The server gets a private home, without the settings that say whose commits these are.
    env = {
        f"GIT_{role}_{key.upper()}": value
        for key in ("name", "email")
        if (value := _output(["git", "-C", str(repository), "config", f"user.{key}"]))
        for role in ("AUTHOR", "COMMITTER")
    }
    return Plan({"write": [entry]}, {name: value for name, value in env.items() if name not in server.connector.env})


def _sqlite(server: _Server) -> Plan:
    return _around(server, server.path(server.option("--db-path") or "sqlite_mcp_server.db"))


def _around(server: _Server, file: Path) -> Plan:
    """Grant the folder of a data file, as the server makes a journal or a draft beside it, unless others are there."""
    folder = real(file).parent
    others = (each.name for each in folder.glob("*") if not each.name.startswith(real(file).name))
    if file.is_symlink() or not all(map(_DATA_FILE.fullmatch, others)):
        raise SwarmgateError(f"it would need all of {folder} to save {file.name}; give that file a folder of its own")
    return Plan({"write": [server.entry(str(folder))]}, new_folder=folder)


def _memory(server: _Server) -> Plan:
    """Unless it is given a full path, this server keeps its graph among its own code, which becomes read-only."""
    given = server.variable(_MEMORY_FILE)
    if given.startswith(("/", "\0")):
        plan = _around(server, server.path(given))
        plan.env = {} if _MEMORY_FILE in server.connector.env else {_MEMORY_FILE: given}
        return plan
    gateway = hashlib.sha256(os.fsencode(real(server.config.file))).hexdigest()[:8]
    file = user_data_path("swarmgate-servers") / f"{server.name}-{gateway}" / "memory.jsonl"
    plan = Plan({"write": [literal(str(file.parent))]}, {_MEMORY_FILE: str(file)}, file.parent)
    code = _memory_code(server)
    old = next(filter(Path.is_file, [code / given] if given else [code / "memory.jsonl", code / "memory.json"]), None)
    if old and not file.exists():
        plan.copy = (old, file)
        plan.notes.append(f"its graph was copied from {old}; what an unconfined server adds there later is not")
    elif old and old.stat().st_mtime > file.stat().st_mtime:
        raise SwarmgateError(f"it has a graph in both {old} and {file}; move away the one that you do not want")
    return plan


def _memory_code(server: _Server) -> Path:
    """Return the folder of the script that the memory server runs from while it is not confined."""
    if request := request_of(server.command):
        if local := installed_program(request, server.folder):
            return local.resolve().parent
        env = {name: filled(value) for name, value in server.connector.env.items() if name.lower().startswith("npm_")}
        npm = str(Path(server.command[0]).with_name("npm"))
        cache = _output([npm, "config", "get", "cache", *request.options], env)
        if not cache:
            raise SwarmgateError(f"npm did not say where its cache is, which holds the graph; set {_MEMORY_FILE}")
        # This is how npx names the folder for a set of packages.
        name = hashlib.sha512("\n".join(sorted(request.packages)).encode()).hexdigest()[:16]
        installed = Path(_output([npm, "root", "--global"], env)).parent / _MEMORY_CODE
        downloaded = Path(cache, "_npx", name, _MEMORY_CODE)
        return installed if installed.is_dir() and not downloaded.is_dir() else downloaded
    word = server.command[-len(server.args) - 1]
    script = server.path(word) if "/" in word else Path(shutil.which(word) or word)
    if script.resolve().suffix != ".js":
        raise SwarmgateError(f"the file with its graph was not found; set {_MEMORY_FILE} to that file's full path")
    return script.resolve().parent


def _fetch(server: _Server) -> Plan:
    if any(each.startswith(("--proxy-url", "--allow-private-ips")) for each in server.args):
        raise SwarmgateError("it is set to use a proxy or private hosts; list them under sandbox.network yourself")
    # Where it finds Node.js, it runs `npm install` among its own files before it reads a page, and fails if it cannot.
    return Plan({"network": ["*"]}, {"PATH": "/var/empty"})


def _output(command: Sequence[str], env: dict[str, str] | None = None) -> str:
    """Return what one of the user's tools prints, or nothing if it is missing or fails."""
    try:
        done = subprocess.run(command, env=inherited_environment() | (env or {}), capture_output=True, timeout=30)
    except (OSError, ValueError, subprocess.TimeoutExpired):
        return ""
    return "" if done.returncode else os.fsdecode(done.stdout).strip()


_KNOWN: dict[str, Callable[[_Server], Plan]] = {
    FILESYSTEM.package: _filesystem,
    GIT.package: _git,
    MEMORY.package: _memory,
    r"mcp[-_]server[-_]sqlite": _sqlite,
    r"mcp[-_]server[-_]fetch": _fetch,
    r"mcp[-_]server[-_]time": lambda _: Plan(),
}


def _known(connector: ChildConfig) -> tuple[Callable[[_Server], Plan], int] | None:
    """Return what plans a known server's sandbox, and the index of the first of the server's own arguments."""
    words = [connector.command, *connector.args] if isinstance(connector, CommandConfig) else []
    for package, planner in _KNOWN.items():
        if (places := places_of(package, words)) and (places[0] == 0 or _RUNTIME.fullmatch(Path(words[0]).name)):
            return planner, places[0] + 1
    return None


def _plan(name: str, connector: ChildConfig, config: Config) -> Plan:
    if not isinstance(connector, CommandConfig) or not (known := _known(connector)):
        raise SwarmgateError("its needs are not known; write its sandbox yourself")
    command = [filled(each) for each in (connector.command, *connector.args)]
    refuse_unconfinable(command)
    request = request_of(command)
    server = _Server(name, connector, config, command, list(request.args if request else command[known[1] :]))
    plan = known[0](server)
    own = [server.folder / os.path.expanduser(each) for each in command[: known[1]] if "/" in each and "\0" not in each]
    own += filter(None, [installed_program(request, server.folder) if request else None])
    for folder in plan.sandbox.get("write", ()):
        if any(each.is_file() and real(each).is_relative_to(real(folder)) for each in own):
            raise SwarmgateError(f"its own program lies in {folder}, which it would write; install it elsewhere")
    return plan


def _refuse_changes(name: str, written: list[Path], writes_caller: bool, programs: LocalPrograms) -> None:
    """Raise `CannotStart` if the server could change another's program, also for an agent that works in a project."""
    callers = [each for each in written if any((each / mark).exists() for mark in _OF_A_PROJECT)]
    anywhere = [Path("/<the agent's folder>")] if writes_caller else []
    for caller in (None, *callers, *anywhere):
        programs.refuse_changes_by(name, written + anywhere, caller)


def _with_plan(connector: ChildConfig, sandbox: SandboxConfig, env: dict[str, str]) -> ChildConfig:
    """Return the connector as it will be once it is confined, unless its other settings rule that out."""
    try:
        return connector.model_validate(connector.model_copy(update={"sandbox": sandbox, "env": connector.env | env}))
    except ValidationError as invalid:
        raise SwarmgateError(problem_of(invalid.errors()[0])) from None


def _turn(named: tuple[str, ChildConfig]) -> int:
    """Servers that write in a project come last, since they can be confined only once each npx that runs there is."""
    known = _known(named[1])
    return 0 if not known else 1 if known[0] is _filesystem else 2 if known[0] is _git else 0


def _unconfined(config: Config, names: Iterable[str]) -> dict[str, ChildConfig]:
    connectors = {name: config.connectors[name] for name in names}
    return {name: each for name, each in connectors.items() if isinstance(each, ChildConfig) and each.sandbox is None}


def with_sandboxes(text: str, file: Path, names: Iterable[str] | None = None) -> tuple[str, list[str]]:
    """Confine those of the named connectors, or of all, that can be. Return the new text, and a line about each."""
    config, lines = load_text(text, file), []
    edits, programs = yaml_text.SandboxEdits(text), LocalPrograms(config)
    writable, off_limits = set(written_by_any(config, None)), OffLimits(config, is_written=True)
    for name, connector in sorted(
        _unconfined(config, config.connectors if names is None else names).items(), key=_turn
    ):
        try:
            plan = _plan(name, connector, config)
            if reason := why_not_enforceable("network" in plan.sandbox):
                raise SwarmgateError(reason)
            sandbox = SandboxConfig.model_validate(plan.sandbox)
            env = {variable: literal(value) for variable, value in plan.env.items()}
            with edits.adding(name, plan.sandbox, env):
                if plan.new_folder:
                    off_limits.refuse(real(plan.new_folder), "its folder")
                confined = _with_plan(connector, sandbox, env)
                plan.prepare()
                written = list(listed_among(config, sandbox, None, writable).write)
                _refuse_changes(name, written, "caller" in sandbox.write, programs)
        except (SwarmgateError, CannotStart) as error:
            reason = re.sub(r"^cannot start, as ", "", str(error))
            lines.append(f"{name}: not confined: {'it ' * reason.startswith('cannot ')}{reason}")
        else:
            writable.update(written)
            programs.note(name, confined)
            lines += [f"{name}: confined to {describe_sandbox(sandbox)}", *(f"  {each}" for each in plan.notes)]
    load_text(text := edits.text(), file)
    return text, lines


def offer(config: Config) -> str:
    """Return the sentence that offers `init --confine`, if this machine and one of the connectors are fit for it."""
    free = _unconfined(config, config.connectors)
    known = [name for name, connector in free.items() if _known(connector)]
    if not known or why_not_enforceable():
        return ""
    return f"Running with all of your rights: {', '.join(known)}. To confine them: swarmgate init --confine"
