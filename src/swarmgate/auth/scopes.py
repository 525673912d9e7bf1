"""What a token may do."""

import re
from dataclasses import dataclass
from fnmatch import translate
from functools import cached_property
from urllib.parse import unquote

from swarmgate.config.policy import Verb
from swarmgate.protocol.tool_names import SEPARATOR

_PARENT_SEGMENT = re.compile(r"[/\\:]\.\.(?:[/\\?#]|$)")
_PLAIN_NAME = re.compile(r"[A-Za-z0-9_-]*")
_FOR_URIS = re.compile(r"[:/]|__\*$|^[^*?\[]*\*?$")
_IGNORED_IN_URLS = str.maketrans("", "", "\t\r\n")


@dataclass(frozen=True)
class Scopes:
    allow: tuple[str, ...] = ("*",)  # These are globs over listed names.
    read_only: bool = False
    reveal: tuple[str, ...] = ()  # These kinds of personal data are not masked for this token.
    admin: bool = False

    @cached_property
    def _allowed(self) -> re.Pattern[str]:
        return re.compile("|".join(translate(glob) for glob in self.allow) or "(?!)")

    @cached_property
    def _allowed_uris(self) -> re.Pattern[str]:
        """The globs that apply to URIs. A caller could make any URI match a glob meant for tools, such as `*read*`."""
        globs = (glob for glob in self.allow if _FOR_URIS.search(glob))
        return re.compile("|".join(translate(glob) for glob in globs) or "(?!)")

    def allows(self, name: str) -> bool:
        if "*" in self.allow:
            return True
        # `docs/../private` matches `docs/*` and names something else, so it needs a scope over the whole connector.
        if ("." in name or "%" in name) and _PARENT_SEGMENT.search(unquote(name).translate(_IGNORED_IN_URLS).rstrip()):
            name = name.partition(SEPARATOR)[0] + SEPARATOR
        return (self._allowed if _PLAIN_NAME.fullmatch(name) else self._allowed_uris).match(name) is not None

    def permits(self, name: str, verb: Verb) -> bool:
        return (verb == "query" or not self.read_only) and self.allows(name)
