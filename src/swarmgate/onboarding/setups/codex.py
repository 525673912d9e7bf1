"""Codex, which keeps a server's approval settings in its entry, and reads a project's files only if it is trusted."""

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

from swarmgate.errors import SwarmgateError
from swarmgate.onboarding.client_file import ClientFile, ClientServer
from swarmgate.onboarding.edits import Edit
from swarmgate.onboarding.setups.base import Setup, repository_lineage
from swarmgate.onboarding.setups.moves import NEXT_PAGE, GatewayEntry, Move
from swarmgate.onboarding.translate import passed_variables

_MODES = ("approve", "auto", "writes", "prompt")  # Each asks about more tools than the one before it.
_DEFAULT = "default_tools_approval_mode"


class Codex(Setup):
    merges_entries = True
    system = Path("/etc/codex")

    def known_folders(self) -> Iterable[str]:
        return self.files[self.client.file].section("projects")

    def lineage(self, folder: Path) -> list[Path]:
        return repository_lineage(folder) or [folder]

    @cached_property
    def _trust_levels(self) -> dict[Path, Any]:
        file = self.files[self.client.file]
        return {Path(key).resolve(): file.get("projects", key, "trust_level") for key in self.known_folders()}

    def is_trusted(self, folder: Path) -> bool:
        levels = self._trust_levels
        return [levels[each] for each in self.lineage(folder) if levels.get(each)][-1:] == ["trusted"]

    def why_off(self, server: ClientServer) -> str:
        return self._why_blocked(server.name, server.entry)

    def _why_blocked(self, name: str, entry: Any) -> str:
        file = self.files[self.system / "requirements.toml"]
        if file.get("mcp_servers") is None:
            return ""
        identity = file.section("mcp_servers", name, "identity")
        is_listed = identity and isinstance(entry, dict) and identity.items() <= entry.items()
        return "" if is_listed else f"{file.path} does not list it"

    def check_gateway(self, gateway: GatewayEntry, entry: dict[str, Any]) -> None:
        if reason := self._why_blocked(gateway.name, entry):
            raise SwarmgateError(f"Codex would not start the gateway: {reason}.")

    def settings_for(self, gateway: GatewayEntry) -> list[Edit]:
        """Have Codex wait for the gateway to start. By default it goes on without its tools after one second.

        With `required = true` in the entry it would also wait, but would not open at all while the gateway is broken.
        """
        return [Edit(kind="add", path=gateway.file.path, place=("mcp_optional_startup_grace_ms",), value=0)]

    def removal(self, server: ClientServer) -> list[Edit]:
        """Also remove a project's `enabled = false`, since Codex refuses an entry that has no command or URL."""
        parts = [each for each in self.overriding(server) if each.disabled]
        return [edit for each in (server, *parts) for edit in Setup.removal(self, each)]

    def carry(self, moves: list[Move], gateway: GatewayEntry) -> None:
        # Codex has one default for a whole entry. The strictest keeps a tool that appears later from going unasked.
        modes = [move.server.entry.get(_DEFAULT, "auto") for move in moves]
        strictest = max(["auto", *(mode for mode in modes if mode in _MODES)], key=_MODES.index)
        default = gateway.file.get(*gateway.place, _DEFAULT) or strictest
        for move, mode in zip(moves, modes, strict=True):
            self._carry_approvals(move, gateway, mode, default)
            for name in passed_variables(move.server):
                move.append(gateway.file, (*gateway.place, "env_vars"), name)
            self._check_other_files(move, gateway)

    def _carry_approvals(self, move: Move, gateway: GatewayEntry, mode: Any, default: str) -> None:
        if default != "auto":
            move.add(gateway.file, (*gateway.place, _DEFAULT), default)
            move.add(gateway.file, (*gateway.place, "tools", NEXT_PAGE, "approval_mode"), "auto")
        tools = {tool: {"approval_mode": mode} for tool in move.each_tool(gateway, _DEFAULT)} if mode != default else {}
        own = move.server.entry.get("tools", {})
        if mode not in _MODES or not isinstance(own, dict) or not all(isinstance(each, dict) for each in own.values()):
            move.obstacles.append("its approval settings are of a kind that is not known")
            return
        for tool in tools | own:
            settings = tools.get(tool, {}) | own.get(tool, {})
            if move.is_removed and settings.get("approval_mode") == "approve":
                continue
            for key, value in settings.items():
                move.add(gateway.file, (*gateway.place, "tools", move.listed(tool), key), value)
            if settings.get("approval_mode") in ("prompt", "writes"):
                move.ask.append((tool, None))
        if mode in ("prompt", "writes"):
            move.ask.append(("*", None))

    def _check_other_files(self, move: Move, gateway: GatewayEntry) -> None:
        folders = [each for each in self.folders if self.reaches(each, move.server) and self.is_trusted(each)]
        homes = {self.client.file.parent: None, self.system: None} | {each / ".codex": each for each in folders}
        for home, folder in homes.items():
            for name in ("hooks.json", "config.toml"):
                self.check_hooks(move, gateway, self.files[home / name], folder)
            # A profile, an agent's role and the system's files can each change a server's entry.
            paths = [*home.glob("*.config.toml"), *home.glob("agents/*.toml"), *home.glob("managed_config.toml")]
            layers = [self.files[path] for path in paths + [home / "config.toml"] * (home == self.system)]
            move.obstacles += [f"{file.path} changes it" for file in layers if _has(file, move.server.name)]

    def carry_back(self, move: Move, gateway: GatewayEntry) -> None:
        server, entry, prefix = move.server, gateway.file.section(*gateway.place), f"{move.connector}__"
        for name, settings in entry.get("tools", {}).items():
            for key, value in settings.items() if name.startswith(prefix) else ():
                move.replace(server.file, (*server.place, "tools", name.removeprefix(prefix), key), value)
        for name in entry.get("disabled_tools", ()):
            if name.startswith(prefix):
                move.append(server.file, (*server.place, "disabled_tools"), name.removeprefix(prefix))


def _has(file: ClientFile, server: str) -> bool:
    return server in file.section("mcp_servers")
