"""Finding the credentials in a connector's settings, and putting references in their place.

A credential is known by its name, its shape or its randomness. An ordinary value must not be taken for one, because a
vault secret is masked wherever it appears, and an agent that sends it is halted.
"""

import re
from collections.abc import Callable
from urllib.parse import unquote, unquote_plus

from swarmgate.auth.credentials import MIN_LENGTH, SCHEME, is_credential, is_path
from swarmgate.config.policy import Mask
from swarmgate.config.references import references
from swarmgate.masking import Masker
from swarmgate.masking.markers import edited
from swarmgate.masking.url_logins import Login, logins_in_setting
from swarmgate.onboarding.variables import literal
from swarmgate.protocol.jsonrpc import Json

_PLACEHOLDER = re.compile(r"\$\{\w+\}")  # The server fills in such a placeholder itself.
_ASSIGNMENT = re.compile(r"([\w.-]+)(=|: *(?!//))(.*)", re.DOTALL)
# This finds a name with a value inside a longer setting, such as a connection string or headers in JSON.
_INNER = re.compile(r"""(?<![\w-])([\w-]++)["']? *+[:=] *+["']?(?=([^\s"'&;,{\[$/][^\s"'&;,]{0,256}))""")
_VAGUE = {"key", "auth", "pass", "pat", "credentials"}  # Inside a longer setting these mostly mean something else.
_URL = re.compile(r"""://[^\s"']+""")
_IN_URL = re.compile(  # A key may stand in these parts of a URL.
    r"(?<=[?&])(?P<name>[\w.-]+)=(?P<query>[^&#]+)|(?<=://)(?P<user>[\w-]+)(?=@)|(?<=[^/]/)(?P<path>[\w=-]+)(?=[/?#]|$)"
)
_ENDS_A_HOST = re.compile(r"[/?#']")
_KEY = re.compile(r"[\w+/=.~-]{20,}", re.ASCII)
_UUID = re.compile(r"(?i)[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_RUN = re.compile(r"[A-Za-z0-9]{16,}")
_SYLLABLE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+|\d+")
_IDENTIFIER = re.compile(  # These names belong to values that look random but are not secret.
    r"(?:[a-z]I[Dd]s?|(?i:(?:^|[^a-z])(?:id|[gu]uid|sha\d*|hash|commit|digest|ref|rev|revision|version|address"
    r"|public.?key|(?:account|project|tenant|workspace|database|folder|org|organi[sz]ation|subscription|team)(?:id)?)s?))$"
)

# It stores a value under a name like the one given, and returns the name that it chose.
StoreSecret = Callable[[str, str], str]


class Vaulting:
    """Replaces the credentials in a connector's settings with references to the vault."""

    def __init__(self, store_secret: StoreSecret, notes: list[str]) -> None:
        self._store_secret = store_secret
        self._notes = notes
        self._masker = Masker(Mask(mode="secrets"))

    def settings(self, settings: Json) -> Json:
        changed = dict(settings)
        for key in settings.keys() & {"env", "headers"}:
            changed[key] = {name: self._value(name, text) for name, text in settings[key].items()}
        if args := settings.get("args"):
            changed["args"] = [self._argument(before, text) for before, text in zip(["", *args], args, strict=False)]
        if url := settings.get("url"):
            changed["url"] = self._whole("url", self._url(url))
        return changed

    def _url(self, url: str) -> str:
        """A connector's URL with a reference for each part that the gateway can encode again as it was meant."""
        logins = _logins(url.replace(" ", "+"))  # The setting is one URL, so a space does not end it.
        if any(_ENDS_A_HOST.search(each.password) for each in logins):
            return url
        passwords = [(each.start, each.end, unquote(url[each.start : each.end])) for each in logins]
        edits = [
            (start, end, self._reference("password", value))
            for start, end, value in passwords
            if len(value) >= MIN_LENGTH
        ]
        return _IN_URL.sub(self._in_url, edited(url, edits))

    def _argument(self, before: str, text: str) -> str:
        option = before.lstrip("-") if re.fullmatch(r"-[\w-]+", before) and not text.startswith("-") else ""
        if not is_credential(option, text) and (pair := _ASSIGNMENT.fullmatch(text)):
            if _is_secret(pair[1], pair[3]):
                return pair[1] + pair[2] + self._value(pair[1].lstrip("-"), pair[3])
            if _IDENTIFIER.search(pair[1]):
                option = pair[1].lstrip("-")
        return self._value(option or "argument", text)

    def _in_url(self, match: re.Match[str]) -> str:
        if not (found := _secret_in_url(match)):
            return match[0]
        return match.string[match.start() : match.start(match.lastgroup or 0)] + self._reference(*found)

    def _value(self, name: str, text: str) -> str:
        """Move a value's credentials to the vault. The rest of a URL stays, unless it would still hold one."""
        rest = _in_parts(text, lambda part, value: "")
        if rest == text or (self._holds_credential(rest) and not references(text)):
            return self._whole(name, text)
        prefix = "" if name == "argument" else f"{name}."
        return self._whole(name, _in_parts(text, lambda part, value: self._reference(prefix + part, value)))

    def _whole(self, name: str, text: str) -> str:
        if references(text):
            if self._holds_credential(" ".join(word for word in text.split() if "${" not in word)):
                self._notes.append(f"{name} mixes a credential with a variable, so it stays in the file")
            return text
        value = text.replace("$${", "${")
        if not _is_secret(name, value) and not self._holds_credential(value):
            return text
        scheme = found[0] if (found := SCHEME.match(value)) else ""
        if _PLACEHOLDER.fullmatch(value, len(scheme)):
            return text
        if len(value) - len(scheme) < MIN_LENGTH:
            self._notes.append(f"{name} is too short for the vault, so it stays in the file")
            return text
        return literal(scheme) + self._reference(name, value[len(scheme) :])

    def _holds_credential(self, text: str) -> bool:
        return (
            self._masker.credentials(text, {}) != text
            or any(is_credential(name, value) for name, value in _INNER.findall(text) if name.lower() not in _VAGUE)
            or any(len(each.password) >= MIN_LENGTH for each in _logins(text))
            or ("://" in text and any(map(_secret_in_url, _IN_URL.finditer(text))))
        )

    def _reference(self, name: str, value: str) -> str:
        return f"${{secret:{self._store_secret(name, value)}}}"


def _in_parts(text: str, replace: Callable[[str, str], str]) -> str:
    """The text with `replace(name, value)` for each credential in its URLs.

    A value is taken as it is spelled, because nothing encodes it again on its way into a variable or an argument. A
    password that is too short for the vault is taken together with its user, as `user:password@`.
    """

    def part(match: re.Match[str]) -> str:
        if not (found := _secret_in_url(match)):
            return match[0]
        group = match.lastgroup or 0
        return match.string[match.start() : match.start(group)] + replace(found[0], match[group])

    edits = []
    for user, password, start, end in _logins(text):
        if len(password) >= MIN_LENGTH:
            edits.append((start, end, replace("password", password)))
        elif "$" not in user + password:
            first = start - len(user) - 1
            edits.append((first, end + 1, replace("login", text[first : end + 1])))
    return _URL.sub(lambda url: _IN_URL.sub(part, url[0]), edited(text, edits))


def _logins(text: str) -> list[Login]:
    """The logins whose passwords are written out, and do not come from a variable."""
    return [login for login in logins_in_setting(text) if "${" not in login.password]


def _secret_in_url(match: re.Match[str]) -> tuple[str, str] | None:
    """Return the name and decoded value of a URL's part if it is a secret. The gateway encodes the value again."""
    part = match.lastgroup or ""
    name, value = match["name"] or part, (unquote_plus if part == "query" else unquote)(match[part])
    if part == "path" and _IDENTIFIER.search(match.string[: match.start() - 1].rpartition("/")[2]):
        return None  # The segment before this one names it as an identifier.
    return (name, value) if "${" not in match[0] and len(value) >= MIN_LENGTH and _is_secret(name, value) else None


def _is_secret(name: str, value: str) -> bool:
    return is_credential(name, value) or (_looks_random(SCHEME.sub("", value)) and not _IDENTIFIER.search(name))


def _looks_random(value: str) -> bool:
    """Say whether a value looks like a generated key.

    Words, even when joined and with a year, change between letters, capitals and digits less often than random text.
    """
    if not _KEY.fullmatch(value) or is_path(value):
        return False
    runs = (run for run in _RUN.findall(value) if not run.isalpha())
    return bool(_UUID.fullmatch(value)) or any(len(_SYLLABLE.findall(run)) * 4 > len(run) for run in runs)
