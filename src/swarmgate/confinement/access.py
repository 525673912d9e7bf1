"""Works out which files a confined child may use, and refuses a listing that would expose the gateway's own."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, field
from pathlib import Path

from platformdirs import user_config_path

from swarmgate.auth.master_key import key_file
from swarmgate.children import CannotStart
from swarmgate.config.connectors import ChildConfig
from swarmgate.config.models import Config
from swarmgate.config.sandbox import SandboxConfig

_SYSTEM = """
/usr /bin /sbin /lib /lib32 /lib64 /nix/store /dev/random /dev/urandom /dev/zero
/etc/ld.so.cache /etc/localtime /etc/timezone /etc/os-release /etc/passwd /etc/group /etc/nsswitch.conf /etc/hosts
/etc/host.conf /etc/gai.conf /etc/services /etc/protocols /etc/mime.types /etc/gitconfig /etc/gitattributes /etc/fonts
/etc/ssl/certs /etc/ssl/cert.pem /etc/ssl/openssl.cnf /etc/ca-certificates /etc/crypto-policies
/etc/pki/ca-trust /etc/pki/tls/certs /etc/pki/tls/openssl.cnf
/proc/cpuinfo /proc/meminfo /proc/stat /sys/devices/system/cpu /sys/kernel/mm/transparent_hugepage
/System/Library /Library/Apple /private/var/db/timezone /private/var/db/dyld /opt/homebrew/Cellar /opt/homebrew/lib
"""
# These lie among the system's libraries, but hold other programs' settings and data.
_NOT_LIBRARIES = ("/usr/local/etc", "/usr/local/var", "/usr/src")
_KERNEL = {"/proc": "other processes' memory and environment", "/sys": "the kernel's settings", "/dev": "the devices"}


@dataclass(frozen=True)
class Access:
    """Folders and files, each with all that lies under it. Whatever may be written may also be read."""

    read: tuple[Path, ...] = ()
    write: tuple[Path, ...] = ()


@dataclass(frozen=True)
class Program:
    """A program that is ready to run, with what it needs besides the system's libraries and the listed folders."""

    command: tuple[str, ...]  # The first word is the full path of an executable file.
    read: tuple[Path, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)


def real(path: str | Path) -> Path:
    return Path(os.path.realpath(path))


def overlap(programs: Iterable[Path], written: Iterable[Path]) -> tuple[Path, Path] | None:
    """Return the first part of a program and a writable path of which one holds the other."""
    writable = _Places(written)
    return next(((one, other) for one in programs if (other := writable.overlapping(one))), None)


class _Places:
    """Some absolute paths, among which a search takes time for the depth of a path and not for their number."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._at: dict[tuple[str, ...], Path] = {}
        self._under: dict[tuple[str, ...], Path] = {}
        for path in paths:
            self._at[path.parts] = path
            for depth in range(len(path.parts)):
                self._under.setdefault(path.parts[: depth + 1], path)

    def overlapping(self, path: Path) -> Path | None:
        """Return the first place that is or lies in `path`, or else the outermost one that holds it."""
        above = (self._at.get(path.parts[:depth]) for depth in range(len(path.parts)))
        return self._under.get(path.parts) or next(filter(None, above), None)


def own_files(config: Config) -> dict[Path, str]:
    """The places that no confined child may reach, each with the words for it in an error."""
    named = {
        config.file: "the configuration",
        config.path(config.data_dir): "the data folder",
        key_file(): "the master key",
        user_config_path("swarmgate"): "Swarmgate's settings folder",
    }
    if config.tls:
        named[config.path(config.tls.key)] = "the TLS key"
    # Whoever can replace a link on the way to a file chooses what the gateway reads there.
    return {each: what for path, what in named.items() for each in (real(path), real(path.parent) / path.name)}


class OffLimits:
    """What a confined child must not read, or with `is_written` must not change. Make one for a whole list of paths."""

    def __init__(self, config: Config, *, is_written: bool = False) -> None:
        self._names = own_files(config) | {Path(each): what for each, what in _KERNEL.items()}
        if is_written:
            code = (sys.prefix, sys.base_prefix, Path(__file__).parent.parent)
            self._names |= {real(each): "the gateway's own code" for each in code}
        self._places = _Places(self._names)

    def refuse(self, path: Path, setting: str) -> None:
        """Raise `CannotStart` if a real path holds one of these places, or lies in one."""
        if place := self._places.overlapping(path):
            raise CannotStart(
                f"cannot start, as {setting} ({path}) would expose {self._names[place]} ({place}); "
                "list a narrower folder, or keep the two apart"
            )


def listed(config: Config, sandbox: SandboxConfig, caller: Path | None) -> Access:
    """Resolve `read` and `write`, or raise `CannotStart`. With no agent's folder, `caller` stands for nothing."""
    return listed_among(config, sandbox, caller, set(written_by_any(config, caller)))


def listed_among(config: Config, sandbox: SandboxConfig, caller: Path | None, writable: Set[Path]) -> Access:
    """Do as `listed` does, given the real paths that the other confined servers may change."""
    own = {real(config.path(each)) for each in sandbox.write if isinstance(each, Path)}

    def is_changeable(folder: Path) -> bool:
        return any(each in writable or each in own for each in (folder, *folder.parents))

    def resolve(key: str, entries: Iterable[Path | str]) -> Iterator[Path]:
        off_limits = OffLimits(config, is_written=key == "write")
        for entry in entries:
            given = config.path(entry) if isinstance(entry, Path) else caller
            if given is None:
                continue
            path, setting = real(given), f"sandbox.{key}: {entry}"
            off_limits.refuse(path, setting)
            if not os.path.exists(path):
                raise CannotStart(f"cannot start, as {setting} ({path}) does not exist; create it, or remove the entry")
            for step in (given, *given.parents):
                if step.is_symlink() and is_changeable(real(step.parent)):
                    raise CannotStart(
                        f"cannot start, as {setting} leads through the link {step}, which a confined server can "
                        "change; list the folder that you mean by its real path"
                    )
            yield path

    return Access(tuple(resolve("read", sandbox.read)), tuple(resolve("write", sandbox.write)))


def written_by_any(config: Config, caller: Path | None) -> Iterator[Path]:
    """Yield the real paths that some confined server of this agent may change."""
    for connector in config.connectors.values():
        if isinstance(connector, ChildConfig) and connector.sandbox:
            yield from (real(config.path(each)) for each in connector.sandbox.write if isinstance(each, Path))
            if caller and "caller" in connector.sandbox.write:
                yield real(caller)


def system_files(config: Config) -> list[Path]:
    """What every confined child may read: the system's programs, libraries, certificates and public tables."""
    hidden = [*own_files(config), *map(Path, _NOT_LIBRARIES)]
    found = dict.fromkeys(real(each) for each in _SYSTEM.split() if os.path.exists(each))
    return [part for path in found for part in _without(path, hidden)]


def _without(path: Path, hidden: list[Path]) -> Iterator[Path]:
    """Yield the largest parts of a folder that hold nothing hidden. A rule can only grant, and never take away."""
    within = [each for each in hidden if each.is_relative_to(path)]
    if not within:
        yield path
    elif path not in within and os.access(path, os.R_OK) and path.is_dir():
        for entry in path.iterdir():
            if not entry.is_symlink():
                yield from _without(entry, within)
