"""The clients that are known by name, and where each keeps its servers."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from swarmgate.errors import SwarmgateError


@dataclass(frozen=True)
class KnownClient:
    name: str
    title: str
    file: Path  # This is the user's own file, which holds for every project.
    project_file: str | None  # This is a project's file, relative to the project's folder.
    section: str = "mcpServers"
    passes_environment: bool = True  # If true, a server that the client starts gets all of the client's variables.


def clients() -> list[KnownClient]:
    home, settings = Path.home(), platformdirs.user_config_path()
    claude = Path(os.environ.get("CLAUDE_CONFIG_DIR") or home)
    codex = Path(os.environ.get("CODEX_HOME") or home / ".codex")
    return [
        KnownClient(
            "claude-desktop",
            "Claude Desktop",
            settings / "Claude/claude_desktop_config.json",
            None,
            passes_environment=False,
        ),
        KnownClient("claude-code", "Claude Code", claude / ".claude.json", ".mcp.json"),
        KnownClient("cursor", "Cursor", home / ".cursor/mcp.json", ".cursor/mcp.json"),
        KnownClient("vscode", "VS Code", settings / "Code/User/mcp.json", ".vscode/mcp.json", "servers"),
        KnownClient("codex", "Codex", codex / "config.toml", ".codex/config.toml", "mcp_servers"),
    ]


def client_named(name: str) -> KnownClient:
    for client in clients():
        if client.name.replace("-", "") == re.sub(r"[\s_-]", "", name.lower()):
            return client
    raise SwarmgateError(f"{name!r} is not a known client. Name one of: {', '.join(each.name for each in clients())}.")


def _project_files() -> list[Path]:
    return [Path(client.project_file) for client in clients() if client.project_file]


def existing_files() -> list[Path]:
    """Return the clients' files that exist. The current project's come first, as the clients prefer them."""
    paths = [*(Path.cwd() / each for each in _project_files()), *(client.file for client in clients())]
    return [path for path in dict.fromkeys(paths) if path.is_file()]


def project_of(file: Path) -> Path | None:
    """Return the project folder to which a client's file belongs, or None if it is not a project's file."""
    file = Path(os.path.abspath(file))
    if all(file != client.file for client in clients()):
        for each in _project_files():
            if file.parts[-len(each.parts) :] == each.parts:
                return file.parents[len(each.parts) - 1]
    return None
