"""Keeps a confined server from changing what another local connector runs, whether or not that one is confined."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from swarmgate.children import CannotStart
from swarmgate.config.connectors import ChildConfig
from swarmgate.config.models import Config
from swarmgate.config.sandbox import SandboxConfig
from swarmgate.confinement import runtimes
from swarmgate.confinement.access import overlap, real
from swarmgate.confinement.packages import request_of
from swarmgate.confinement.programs import installed_program, local_program

# These runners take programs and settings from the project that they are started in, and from each folder above it.
_NODE_RUNNERS = ("npx", "npm", "pnpx", "pnpm", "yarn", "bunx")
_PROJECT_FILES = ("node_modules", "package.json", ".npmrc")


@dataclass(frozen=True)
class Neighbour:
    """Another local connector, as it would be started."""

    name: str
    command: Sequence[str]
    env: Mapping[str, str]
    folder: Path
    is_confined: bool = False


async def refuse_changes_to(neighbours: Iterable[Neighbour], written: Sequence[Path]) -> None:
    """Raise `CannotStart` if one of these real paths holds, or lies in, a neighbour's program."""
    for neighbour in neighbours if written else ():
        if found := overlap(await files_of(neighbour), written):
            raise CannotStart(
                f"cannot start, as sandbox.write ({found[1]}) would let it change what {neighbour.name} runs "
                f"({found[0]}); list a narrower folder, or {_advice(neighbour)}"
            )


async def refuse_if_changeable(
    own: Neighbour, writers: Mapping[tuple[str, Path], SandboxConfig], config: Config
) -> None:
    """Raise `CannotStart` if a confined server that has started under its present `sandbox` may change this program."""
    written = {
        path: name
        for (name, path), sandbox in writers.items()
        if name != own.name and isinstance(now := config.connectors.get(name), ChildConfig) and now.sandbox == sandbox
    }
    if written and (found := overlap(await files_of(own), written)):
        raise CannotStart(
            f"cannot start, as the sandbox.write of {written[found[1]]} ({found[1]}) lets it change what {own.name} "
            f"runs ({found[0]}); list a narrower folder there, or {_advice(own)}"
        )


def _advice(neighbour: Neighbour) -> str:
    if _found_in_folder(neighbour):
        return f"give {neighbour.name} a sandbox or another cwd"
    return "keep that program elsewhere"


def _found_in_folder(neighbour: Neighbour) -> list[Path]:
    """What an unconfined command would load from its working folder, in preference to what is installed."""
    program, *arguments = neighbour.command
    if neighbour.is_confined:
        return []
    if Path(program).name in _NODE_RUNNERS:
        return [each / name for each in (neighbour.folder, *neighbour.folder.parents) for name in _PROJECT_FILES]
    if runtimes.is_python(Path(program)) and len(arguments) > 1 and arguments[0] == "-m":
        module = arguments[1].partition(".")[0]
        return [neighbour.folder / f"{module}.py"]
    return []


async def files_of(neighbour: Neighbour) -> list[Path]:
    """Return the files and folders in which a change could alter what the neighbour runs."""
    command, env, folder = neighbour.command, neighbour.env, neighbour.folder
    # These need not exist, since a server that could create one would choose the program.
    if "/" in command[0]:
        named = [folder / os.path.expanduser(command[0])]
    else:
        named = [folder / each / command[0] for each in os.get_exec_path(env)]
    if runtimes.is_node(Path(command[0])) or runtimes.is_python(Path(command[0])):
        named += [folder / each for each in command[1:2] if not each.startswith("-")]
    # Whoever can replace a link on the way to a program chooses the program too.
    links = [real(step.parent) / step.name for each in named for step in (each, *each.parents) if os.path.islink(step)]
    files = [*(real(each) for each in named if not os.path.isdir(each)), *links]
    files += (path for each in _found_in_folder(neighbour) for path in (real(each.parent) / each.name, real(each)))
    with suppress(CannotStart, OSError, ValueError):  # Of a program that cannot be followed, only its name is known.
        if request := request_of(command):
            home = Path.home()
            files.append(real(home / (".npm/_npx" if request.runner == "npx" else ".cache/uv")))
            if not (local := installed_program(request, folder)):
                return files
            command = [str(local)]
        files += (await local_program(command, env, folder, None)).read
    return files
