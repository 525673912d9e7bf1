"""Reads the passwords that well-known commands take in a short option, as in `curl -u ann:hunter2`."""

import re
from collections.abc import Iterator

from swarmgate.masking.readers.text import NamedValue, Text

_USER = r"""(?:-u|--user|--proxy-user)[ =]?["']?[^\s:"']{0,128}+:"""
_OPTIONS = {
    "curl": _USER,
    "mysql": "-p",
    "mysqldump": "-p",
    "mysqladmin": "-p",
    "mariadb": "-p",
    "sshpass": "-p ?",
    "docker login": "-p ?",
    "mongosh": "-p ?",
    "redis-cli": "-a ",
}
COMMANDS = tuple(each.replace("-", " ") for each in _OPTIONS)
"""These commands do not name the password, so the search for names looks for the commands too."""

_COMMAND = re.compile(rf"\b(?:{'|'.join(_OPTIONS)})\Z")
_PASSWORD = {
    command: re.compile(
        rf"""(?:[^\n|]|(?<=\\)\n|(?<=\\\r)\n){{0,400}}?\s{option}(?:(["'])([^"'\n]{{1,256}}+)|([^\s"'`]{{1,256}}+))"""
    )
    for command, option in _OPTIONS.items()
}


# PowerShell gives this command a password as an argument or through a pipe. In double quotes, `$` starts a variable.
_LITERAL = r"""(?:"(?!\$[\w({])([^"\n]{1,256}+)"|'([^'\n]{1,256}+)')"""
_TO_SECURE_STRING = re.compile(
    rf"(?i:ConvertTo-SecureString(?: +-(?:AsPlainText|Force|String))*+) +{_LITERAL}"
    rf"|{_LITERAL} *+\| *+(?i:ConvertTo-SecureString)"
)


def read(text: Text) -> Iterator[NamedValue]:
    source = text.source
    if any(source[max(at - 14, 0) : at + 1].lower() == "to-securestring" for at in text.mentions):
        for literal in _TO_SECURE_STRING.finditer(source):
            index = literal.lastindex or 0
            yield NamedValue(("password",), *literal.span(index), literal[index], is_delimited=True)
    for at in text.mentions:
        command = _COMMAND.search(source, max(at - 12, 0), at + 1) if source.startswith(" ", at + 1) else None
        if command and (found := _PASSWORD[command[0]].match(source, at + 1)):
            group = found.lastindex or 0
            if not (command[0] in ("mysql", "mariadb") and found[group][0].isdigit() and ":" in found[group]):
                yield NamedValue(("password",), *found.span(group), found[group], is_delimited=True)
