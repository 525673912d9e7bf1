"""Finds the hooks and agents that depend on a server's old name. They are programs and prose, so none is rewritten."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from swarmgate.onboarding.client_file import ClientFile
from swarmgate.onboarding.files import MAX_BYTES, encoding_of
from swarmgate.onboarding.setups.moves import after_prefix

_TOOL_EVENT = re.compile(r"Tool(?!Selection)|Permission")
_LIST_OF_NAMES = re.compile(r"[\w ,|-]*")
_FRONT_MATTER = re.compile(r"\A\W*?^---(.*?)^---", re.DOTALL | re.MULTILINE)


def text_of(path: Path) -> str:
    """Return a file's text for searching, or nothing if it is missing or is a large program."""
    if not os.path.isfile(path) or not os.access(path, os.R_OK) or path.stat().st_size > MAX_BYTES:
        return ""
    content = path.read_bytes()
    return re.sub(r"\r\n?", "\n", content.decode(encoding_of(content), errors="replace").removeprefix("\ufeff"))


def hooks_of(file: ClientFile) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each event's groups of hooks. Claude Code, Codex and Gemini CLI write them alike."""
    for event, groups in file.section("hooks").items():
        yield from ((event, each) for each in (groups if isinstance(groups, list) else ()) if isinstance(each, dict))


def sees_every_tool(event: str, group: dict[str, Any]) -> bool:
    return bool(_TOOL_EVENT.search(event)) and _matches(str(group.get("matcher") or ""), "mcp__any__tool") is True


def hook_depends_on(event: str, group: dict[str, Any], server: str, old: str, new: str, folder: Path) -> bool:
    """Say whether a group of hooks would act differently once a server's prefix changes from `old` to `new`."""
    matcher, handlers = str(group.get("matcher") or ""), group.get("hooks") or []
    written = json.dumps(handlers, ensure_ascii=False)
    if f'"server": {json.dumps(server, ensure_ascii=False)}' in written:  # The hook itself calls the server.
        return True
    if event.startswith("Elicitation"):
        return _matches(matcher, server) != _matches(matcher, new)
    if not _TOOL_EVENT.search(event):
        return False
    # The server's tools are not known here, so the matcher is tried on every name that it spells itself.
    words = re.findall(r"[\w-]+", matcher)
    tools = {"tool", *(word.removeprefix(old) for word in words), *(word.rpartition("__")[2] for word in words)}
    outcomes = {(_matches(matcher, old + tool), _matches(matcher, new + tool)) for tool in tools}
    if old in matcher or any(before != after for before, after in outcomes):
        return True
    if (None, None) in outcomes:
        return server in matcher
    return (True, True) in outcomes and any(old in text for text in (written, *_scripts(written, folder)))


def _matches(matcher: str, name: str) -> bool | None:
    """Say whether a matcher matches a name. The answer is None for a pattern that Python cannot read."""
    if matcher in ("", "*"):
        return True
    if _LIST_OF_NAMES.fullmatch(matcher):
        return name in re.split(r"[ ,|]+", matcher)
    try:
        return re.search(matcher, name) is not None
    except (re.error, OverflowError, RecursionError):
        return None


def _scripts(commands: str, folder: Path) -> Iterator[str]:
    """Yield the text of each file that the commands name."""
    commands = re.sub(r"\$\{?\w+_PROJECT_DIR\}?", ".", commands.replace('\\"', ""))
    for word in re.findall(r"[^\s\"']+", commands):
        yield text_of(folder / os.path.expanduser(os.path.expandvars(word)))


def agents_naming(paths: Iterable[Path], old: str, new: str, whole: str | None = None) -> Iterator[Path]:
    """Yield the Markdown files whose front matter has a name or glob that would stop matching the server's tools."""
    for path in paths:
        found = _FRONT_MATTER.match(text_of(path))
        settings = re.sub(r"(?m)^description:.*", "", found[1] if found else "")
        words = re.findall(r"[\w*-]+", settings)
        if whole in words or any(set(after_prefix(word, old)) - set(after_prefix(word, new)) for word in words):
            yield path
