"""The list of commands in `swarmgate --help`, by what they are for."""

from typing import Any

from typer.core import TyperGroup

SECTIONS = {
    "Start": "demo init check connect",
    "Run": "serve stdio reload stop console tools call",
    "Control": "token secret login approvals halt resume budget lock",
    "Write connectors": "new deploy bundle",
    "Keep records": "audit backup restore move",
}


class Commands(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        for title, names in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name, self.commands[name].get_short_help_str(200)) for name in names.split()])
