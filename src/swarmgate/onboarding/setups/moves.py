"""One server's move behind the gateway, and the arithmetic on globs that renames its rules."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from swarmgate.onboarding.client_file import ClientFile, ClientServer, KeyPath
from swarmgate.onboarding.edits import Edit
from swarmgate.protocol.tool_names import RESERVED_PREFIX, SEPARATOR, listed_names

# A long result used to arrive whole, so whoever may call a tool without asking may also fetch its next page.
NEXT_PAGE = RESERVED_PREFIX + "more"

TokenRule = tuple[str, Path | None]  # This is a glob over the server's own names, and the one project it holds in.


@dataclass(frozen=True)
class GatewayEntry:
    """Where the client has the gateway among its servers."""

    file: ClientFile
    place: KeyPath
    # This lists a connector's tools by their own names, or gives None if it cannot. It starts the connectors.
    tools_of: Callable[[str], list[str] | None]

    @property
    def name(self) -> str:
        return self.place[-1]


@dataclass
class Move:
    """What it takes for a client to reach one of its servers through a connector, with the same permissions."""

    server: ClientServer
    connector: str
    # The server's own connector is gone, and another server may get its name. So no rule that allows is carried over.
    is_removed: bool = False
    deny: list[TokenRule] = field(default_factory=list)
    ask: list[TokenRule] = field(default_factory=list)
    edits: list[Edit] = field(default_factory=list)
    obstacles: list[str] = field(default_factory=list)

    def listed(self, tool: str) -> str:
        """Return the gateway's name for a tool, or its glob for a glob."""
        if is_glob(tool):
            return self.connector + SEPARATOR + re.sub(r"[^\w*?-]", "_", tool, flags=re.ASCII)
        return listed_names(self.connector, [tool])[tool]

    def add(self, file: ClientFile, place: KeyPath, value: Any, after: str | None = None) -> None:
        self.edits.append(Edit(kind="add", path=file.path, place=place, value=value, after=after))

    def replace(self, file: ClientFile, place: KeyPath, value: Any, after: str | None = None) -> None:
        self.edits.append(Edit(kind="remove", path=file.path, place=place))
        self.add(file, place, value, after)

    def append(self, file: ClientFile, place: KeyPath, item: Any) -> None:
        self.edits.append(Edit(kind="append", path=file.path, place=place, value=item))

    def each_tool(self, gateway: GatewayEntry, rule: str) -> list[str]:
        """Return the server's tools, for a rule about all of them that the client cannot write as a glob."""
        if (tools := gateway.tools_of(self.connector)) is None:
            self.obstacles.append(f"{rule} needs the list of its tools, which failed; see: swarmgate check")
        return tools or []


def safe_name(name: str) -> str:
    """Return a server's name as clients write it in the names of its tools."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)


def is_glob(text: str) -> bool:
    return "*" in text or "?" in text


def after_prefix(glob: str, prefix: str) -> list[str]:
    """Return the globs that the rest of a name must match, for a name that starts with `prefix` to match `glob`.

    For example, `*_drop*` after `db_` gives `*_drop*` and `drop*`.
    """
    start = glob.partition("*")[0].partition("?")[0]
    if not (start.startswith(prefix) or prefix.startswith(start)):  # Most rules are about another server.
        return []
    glob, positions = re.sub(r"\*+", "*", glob), {0}
    for char in prefix:
        positions |= {at + 1 for at in positions if glob[at : at + 1] == "*"}
        staying = {at for at in positions if glob[at : at + 1] == "*"}
        positions = staying | {at + 1 for at in positions if glob[at : at + 1] in ("?", char)}
    rests = [glob[at:] for at in sorted(positions) if glob[at:]]
    return ["*"] if "*" in rests else rests


def may_overlap(one: str, other: str) -> bool:
    """Say whether some name could match both globs. Only the text before the first wildcard tells two globs apart."""
    if not (is_glob(one) and is_glob(other)):
        return fnmatchcase(one, other) or fnmatchcase(other, one)
    first, second = (re.split(r"[*?]", each)[0] for each in (one, other))
    return first.startswith(second) or second.startswith(first)
