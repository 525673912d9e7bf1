"""What a token may do."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase, translate
from functools import cached_property
from pathlib import Path
from typing import Any, get_args
from urllib.parse import unquote

from swarmgate.config.policy import Verb
from swarmgate.config.signin import Role
from swarmgate.protocol.tool_names import SEPARATOR

ROLES: tuple[Role, ...] = get_args(Role)

_PARENT_SEGMENT = re.compile(r"[/\\:]\.\.(?:[/\\?#]|$)")
_PLAIN_NAME = re.compile(r"[A-Za-z0-9_-]*")
_FOR_URIS = re.compile(r"[:/]|__\*+$|^[^*?\[]*\*?$")
_URI_PART = re.compile(r"[:/]|^\*+$|^[^*?\[]*$")  # After its connector, a glob for resources has one of these forms.
_IGNORED_IN_URLS = str.maketrans("", "", "\t\r\n")


def split_rule(rule: str) -> tuple[str, str | None]:
    """The glob of a `deny` or `ask` rule, and the folder that `GLOB@/folder` limits it to."""
    glob, at, folder = rule.partition("@/")
    return glob, "/" + folder if at else None


def _any_of(globs: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(translate, globs)) or "(?!)")


def _opens_resource(glob: str, name: str) -> bool:
    """Whether an `allow` glob covers `connector__URI`.

    A caller chooses the URI, so a wildcard that was meant for connectors, as in `*-test__*`, or for tools, as in
    `files__file*`, must not reach into it.
    """
    connectors, has_connector, uris = glob.partition(SEPARATOR)
    if not has_connector:
        return fnmatchcase(name, glob)
    connector, _, uri = name.partition(SEPARATOR)
    return bool(_URI_PART.search(uris)) and fnmatchcase(connector, connectors) and fnmatchcase(uri, uris)


def _in_all(lists: Sequence[tuple[str, ...]]) -> tuple[str, ...]:
    return tuple(sorted(set(lists[0]).intersection(*lists)))


@dataclass(frozen=True)
class Scopes:
    """A token's scopes, as they hold for an agent whose folder is not known.

    Someone who holds several grants has them in `grants`, and each judges a call alone. `reveal` and `confirms` are
    then only what all of them give, so code that has a tool at hand asks `reveal_for` and `confirms_for`.
    """

    allow: tuple[str, ...] = ("*",)  # These are globs over listed names.
    read_only: bool = False
    reveal: tuple[str, ...] = ()  # These kinds of personal data are not masked for this token.
    admin: bool = False  # This is another way to say that the role is admin.
    deny: tuple[str, ...] = ()  # These rules win over `allow`.
    ask: tuple[str, ...] = ()  # The client asks a person about these tools, so they must be called by their own names.
    role: Role | None = None  # Without a role, a token may use neither the console nor the admin API.
    confirms: bool = False  # Its client is trusted to put a confirmation to a person, and not to answer by itself.
    grants: tuple["Scopes", ...] = ()  # Only `combined` fills this in.

    @staticmethod
    def from_stored(stored: dict[str, Any]) -> "Scopes":
        """Return the scopes that `asdict` was given, whether or not its result has been through JSON."""
        fields: dict[str, Any] = {
            name: tuple(each) if isinstance(each, list) else each for name, each in stored.items()
        }
        return Scopes(**fields)

    @staticmethod
    def combined(grants: Sequence["Scopes"]) -> "Scopes":
        """Return scopes that permit exactly what at least one of the grants does, with the highest of their roles."""
        if len(grants := tuple(dict.fromkeys(grants))) == 1:
            return grants[0]
        return Scopes(
            allow=tuple(dict.fromkeys(glob for grant in grants for glob in grant.allow)),
            read_only=all(grant.read_only for grant in grants),
            reveal=_in_all([grant.reveal for grant in grants]),
            role=max((grant.role for grant in grants if grant.role), key=ROLES.index, default=None),
            confirms=all(grant.confirms for grant in grants),
            grants=grants,
        )

    def __post_init__(self) -> None:
        """Make `role`, `admin` and `read_only` agree, whether they came from an option, a grant or a stored token."""
        role = self.role or ("admin" if self.admin else None)
        if role == "admin" and self.read_only:
            role = "viewer"
        object.__setattr__(self, "role", role)
        object.__setattr__(self, "admin", role == "admin")
        object.__setattr__(self, "read_only", self.read_only or (role == "viewer" and not self.grants))
        grants = (each if isinstance(each, Scopes) else Scopes.from_stored(each) for each in self.grants)
        object.__setattr__(self, "grants", tuple(grants))  # `asdict` turns them into dicts.

    def has_role(self, least: Role) -> bool:
        """Whether the token has this role or a higher one."""
        return self.role is not None and ROLES.index(self.role) >= ROLES.index(least)

    def works_in(self, folders: Iterable[Path]) -> bool:
        """Whether the agent is known to work in or under one of these folders, whose links are resolved."""
        return False

    def _is_bound_by(self, folder: str) -> bool:
        """Whether the rules of this folder apply. An agent that could be anywhere is bound by all of them."""
        return True

    def _in_force(self, rules: Iterable[str]) -> list[str]:
        return [glob for glob, folder in map(split_rule, rules) if folder is None or self._is_bound_by(folder)]

    @cached_property
    def _allows_all(self) -> bool:
        return "*" in self.allow and not self.deny

    @cached_property
    def _allowed(self) -> re.Pattern[str]:
        return _any_of(self.allow)

    @cached_property
    def _allowed_uris(self) -> list[str]:
        """The globs that may apply to URIs. A caller could make any URI match one for tools, such as `*read*`."""
        return list(filter(_FOR_URIS.search, self.allow))

    @cached_property
    def _denied(self) -> re.Pattern[str]:
        return _any_of(self._in_force(self.deny))

    @cached_property
    def _denied_uris(self) -> re.Pattern[str]:
        return _any_of(filter(_FOR_URIS.search, self._in_force(self.deny)))

    @cached_property
    def _asked(self) -> re.Pattern[str]:
        return _any_of(self._in_force(self.ask))

    def _denies(self, name: str) -> bool:
        if _PLAIN_NAME.fullmatch(name):
            return self._denied.match(name) is not None
        decoded = unquote(name).translate(_IGNORED_IN_URLS).rstrip()
        if _PARENT_SEGMENT.search(decoded) and any(":" in glob or "/" in glob for glob in self._in_force(self.deny)):
            return True  # `public/../private` could name anything.
        return any(map(self._denied_uris.match, (name, decoded)))

    def asks(self, name: str) -> bool:
        return bool(self.ask) and self._asked.match(name) is not None

    def allows(self, name: str) -> bool:
        if self._allows_all:
            return True
        if self.deny and self._denies(name):
            return False
        # `docs/../private` matches `docs/*` and names something else, so it needs a scope over the whole connector.
        if ("." in name or "%" in name) and _PARENT_SEGMENT.search(unquote(name).translate(_IGNORED_IN_URLS).rstrip()):
            name = name.partition(SEPARATOR)[0] + SEPARATOR
        elif _PLAIN_NAME.fullmatch(name):
            return self._allowed.match(name) is not None
        return any(_opens_resource(glob, name) for glob in self._allowed_uris)

    def permits(self, name: str, verb: Verb) -> bool:
        if verb == "query":
            return self.allows(name)
        if self.grants:
            return bool(self._permitting(name, verb))
        return not self.read_only and self.allows(name)

    def _permitting(self, name: str, verb: Verb) -> list["Scopes"]:
        return [grant for grant in self.grants if grant.permits(name, verb)]

    @cached_property
    def reveals_any(self) -> bool:
        """Whether some call may be shown personal data."""
        return bool(self.reveal) or any(grant.reveal for grant in self.grants)

    def reveal_for(self, name: str, verb: Verb) -> tuple[str, ...]:
        """The kinds of personal data that are not masked in what this tool, prompt or resource returns."""
        if not self.grants:
            return self.reveal
        return tuple(sorted({kind for grant in self._permitting(name, verb) for kind in grant.reveal}))

    def reveal_for_all(self, tools: Iterable[tuple[str, Verb]]) -> tuple[str, ...]:
        """The kinds that are not masked in data that any of these tools may have returned, if it is permitted."""
        if not self.grants:
            return self.reveal
        return _in_all([self.reveal_for(*tool) for tool in tools if self.permits(*tool)] or [self.reveal])

    def confirms_for(self, name: str, verb: Verb) -> bool:
        """Whether a call of this tool may be confirmed at the caller's own client."""
        return self.confirms or any(grant.confirms for grant in self._permitting(name, verb))


@dataclass(frozen=True)
class ScopesInFolder(Scopes):
    """A token's scopes, as they hold for an agent that has proved its folder."""

    folder: Path = Path("/")

    def works_in(self, folders: Iterable[Path]) -> bool:
        return any(map(self.folder.is_relative_to, folders))

    def _is_bound_by(self, folder: str) -> bool:
        return self.folder.is_relative_to(os.path.realpath(folder))


class ScopesEverywhere(Scopes):
    """Scopes that reach the connectors of every project, for the command line and for reports."""

    def works_in(self, folders: Iterable[Path]) -> bool:
        return True
