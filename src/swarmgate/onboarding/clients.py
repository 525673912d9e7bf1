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
    file: Path  # the user's own, which holds for every project
    project_file: str | None  # a project's, from its folder
    section: str = "mcpServers"
    passes_environment: bool = True  # whether a server that it starts gets all of its variables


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
    """The current project's first, as its servers take precedence in the clients."""
    paths = [*(Path.cwd() / each for each in _project_files()), *(client.file for client in clients())]
    return [path for path in dict.fromkeys(paths) if path.is_file()]


def project_of(file: Path) -> Path | None:
    """The folder whose own file this is."""
    file = Path(os.path.abspath(file))
    if all(file != client.file for client in clients()):
        for each in _project_files():
            if file.parts[-len(each.parts) :] == each.parts:
                return file.parents[len(each.parts) - 1]
    return None
