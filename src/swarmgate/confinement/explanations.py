"""Reads a confined server's own error for what the sandbox kept from it, and names the setting that would permit it.

The kernel tells only the server that a file was refused. So the path comes from the server's words, which may be
wrong, and no file is opened because of them.
"""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from swarmgate.children import CannotStart
from swarmgate.config.models import Config
from swarmgate.config.sandbox import SandboxConfig
from swarmgate.confinement.access import OffLimits, real

_LONGEST_LINE = 4096
_MOST_LINES = 8
_SIGNS = re.compile(r"permission denied|operation not permitted|getaddrinfo|name resolution|fetch failed", re.I)
_DENIED = r"(?:[Pp]ermission denied|[Oo]peration not permitted)"
_PATHS = [
    re.compile(each)
    for each in (
        rf"{_DENIED}(?:, \w+|:) b?(['\"])(?P<path>.+?)\1",  # Node.js and Python
        rf"(['\"`])(?P<path>[^'\"`]+)['\"`]: (?:\[Errno \d+\] )?{_DENIED}",  # git, coreutils and Rust
        rf"(?:^|\s)(?P<path>\.{{0,2}}/[^:]+): {_DENIED}",  # Go and shells
    )
]
_WRITES = re.compile(r"\b(?:mkdir|mkdtemp|rmdir|unlink|rename|remove|symlink|chmod|create|write|touch)\b", re.I)
_LOOKUP = re.compile(
    r"getaddrinfo (?:EAI_AGAIN|ENOTFOUND) (?P<host>[\w.-]*\w)|failure in name resolution|\bfetch failed\b"
)


def explain(text: str, name: str, sandbox: SandboxConfig, config: Config, mask: Callable[[str], str]) -> list[str]:
    """Sentences about the paths that an error says were refused."""
    found = (_explain_path(line, name, sandbox, config) for line in _telling_lines(text, mask))
    return list(dict.fromkeys(filter(None, found)))


def explain_lookup(text: str, name: str, mask: Callable[[str], str]) -> list[str]:
    """A sentence for an error which suggests that the server went round the proxy, and so found no DNS."""
    matches = [match for line in _telling_lines(text, mask) if (match := _LOOKUP.search(line))]
    if not matches:
        return []
    host = next((match["host"] for match in matches if match["host"]), "a host")
    return [
        f"In the sandbox, the server reaches {host} only if connectors.{name}.sandbox.network lists it and the server "
        "uses the proxy in HTTPS_PROXY, as Node.js does from versions 22.21 and 24.5."
    ]


def _telling_lines(text: str, mask: Callable[[str], str]) -> Iterator[str]:
    """The lines that may name a refusal. Each is masked whole, since a piece of a secret would not be recognised."""
    lines = (line for line in text.splitlines() if len(line) <= _LONGEST_LINE and _SIGNS.search(line))
    return (mask(line) for _, line in zip(range(_MOST_LINES), lines, strict=False))


def _explain_path(line: str, name: str, sandbox: SandboxConfig, config: Config) -> str | None:
    if (match := next(filter(None, (pattern.search(line) for pattern in _PATHS)), None)) is None:
        return None
    shown, setting = match["path"], f"connectors.{name}.sandbox"
    if "://" in shown or not shown.isprintable():
        return None
    path = Path(os.path.normpath(shown))

    def is_under(entries: tuple[Path | str, ...]) -> bool:
        folders = [config.path(each) for each in entries if isinstance(each, Path)]
        return any(path.is_relative_to(each) for folder in folders for each in (folder, real(folder)))

    if is_under(sandbox.write):
        return None  # The file's own permissions refused it, or it is a link to somewhere else.
    is_written = is_under(sandbox.read) or bool(_WRITES.search(line.replace(shown, "")))
    if path.is_absolute():
        try:
            OffLimits(config, is_written=is_written).refuse(path, setting)
        except CannotStart:
            return f"The sandbox keeps the server from {shown}, which no setting permits."
    if is_written:
        return f"The sandbox does not let the server change {shown}. To permit it, add its folder to {setting}.write."
    return (
        f"The sandbox does not list {shown}. To permit it, add it or its folder to {setting}.read, "
        f"or to {setting}.write if the server must change it."
    )
