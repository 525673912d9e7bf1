"""Finds the `user:password@` of each URL in a text. Masking, `init` and the checks of a connector's settings share it.

People type passwords into URLs without escapes, so a password may hold `@`, `/` or any other sign that has a meaning
in a URL. A path, a query or the next item of a list may hold an `@` as well. So the finder first lists each `@` that
could end the password, and then chooses one by the scheme and by what follows it.

No search goes past the start of the next URL, so the time is linear in the text's length.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

_URL = re.compile(
    r"""://(?P<user>(?:\$\{[\w:.-]{1,64}+\}|(?<=\w)\\(?=\w)|[^\s/:"\\\[\0]){0,256}+):(?!\[REDACTED:)"""
    r"""(?P<rest>(?:[^\s":\0]++|:(?!//))++)"""
)
_AT = re.compile(r"""@(?!sha256:)(?=[\w\[${<%/\s"'\0]|\Z)""")
_LONGEST_WITH_A_SLASH = 512

# The path of a database's URL holds no `@`.
_DATABASE_SCHEME = re.compile(
    r"(?i)(?:postgres|postgresql|mysql|mariadb|mssql|sqlserver|oracle|mongodb|rediss?|valkeys?|amqps?|clickhouse"
    r"|cockroachdb|redshift|snowflake|trino|neo4j|bolt|nats|socks[45][ah]?)(?:\+\w+)?\Z"
)

# A repository's URL has a path after its host, and may end in `@branch`.
_REPOSITORY_SCHEME = re.compile(r"(?i)\b(?:git|hg|svn|bzr)\+(?:(?P<ssh>ssh)|\w+)\Z")
_BRANCH = re.compile(r"@[\w.-]++(?![:/${])")

# These tell `host:port` from `user:password`.
_PLAIN_USER = re.compile(r"(?:\$\{[\w:.-]++\}|[\w.%@+${}\\-])*+")
_HOST_NAME = re.compile(r"(?i)localhost|(?:db|database|host|hostname|server)\d*|.*\..*")
_PORT = re.compile(r"(?P<number>\d{1,5})(?=[/?#,;|'<>)\]\\`])|(?i:\$?\{[^/@]*\}|<\w+>|port|\$\w+|%[sdv])(?=[/?#])")
_LOW_PORTS = frozenset({21, 22, 25, 80, 81, 88, 143, 389, 443, 465, 554, 587, 631, 636, 990, 993})
_NO_USERS = ("localhost", "did")  # The second starts an identifier, as in `at://did:plc:abc/post`.
_DRIVE = re.compile(r"(?<=file)://[a-z]:[/\\]|://[A-Z]:[/\\]")

# These are tried at an `@`.
_PLAIN_HOST = re.compile(
    r"@(?:(?!\dx\.)(?:[\w-]++\.)+[a-zA-Z]{2}|(?:\d++\.){3}\d|localhost|[\w-]++:\d|\$?\{|\[[\da-f]*:)"
)
_HOST_AND_PORT = re.compile(r"@[\w.-]++:\d")
_HOST_AND_MORE = re.compile(r"@[\w.-]*+(?::\d|/)")
_DOMAIN_ALONE = re.compile(r"@[\w-]++\.[\w.-]++(?!:\d|/)")
_WORD_AS_HOST = re.compile(r"(?<!/)(?<!\.git)@(?!v?\d|(?:latest|next|main|master)\b)\w")  # The others name versions.

# These are searched for between one `@` and the next.
_SEPARATOR = re.compile(r"[,;|'`<>()]")
_QUERY = re.compile(r"\?[\w.-]{1,32}=")
_END_OF_URL = re.compile(r"'[,)\]}>]|</\w++>|\\[nrt]|\]\(mailto:")
_PARAMETER = re.compile(r"[?&;][\w.-]{1,32}=")


class Login(NamedTuple):
    user: str
    password: str
    start: int  # The password starts here, and its `@` stands at `end`.
    end: int


def url_logins(text: str) -> Iterator[Login]:
    """The logins in any text, in order. None holds a double quote, so replacing one never breaks a JSON string."""
    for url in _URL.finditer(text):
        if "@" in url["rest"] and not _DRIVE.match(text, url.start()):
            start, end = url.start("rest"), _end_of_password(url)
            if end and end > start:
                yield Login(url["user"], text[start:end], start, end)


def logins_in_setting(value: str) -> Iterator[Login]:
    """The logins in a variable or an argument, where a password may hold a double quote like any other sign."""
    for login in url_logins(value.replace('"', "'")):
        yield login._replace(password=value[login.start : login.end])


def _end_of_password(url: re.Match[str]) -> int | None:
    text = url.string
    scheme = text[max(url.start() - 32, 0) : url.start()]
    is_database = _DATABASE_SCHEME.search(scheme) is not None
    ends = list(_possible_ends(url, is_database))
    if repository := _REPOSITORY_SCHEME.search(scheme):
        ends = [at for at in ends if not _is_branch(url, at, is_ssh=bool(repository["ssh"]))]
    if is_database or not ends:
        return ends[-1] if ends else None
    # Other paths may hold an `@`, so the password ends in the first segment whose last `@` is plainly before a host.
    last_in_segment = [at for at, then in zip(ends, [*ends[1:], 0], strict=True) if not then or "/" in text[at:then]]
    before_hosts = (at for at in last_in_segment if _PLAIN_HOST.match(text, at))
    before_words = (at for at in reversed(last_in_segment) if _WORD_AS_HOST.match(text, at))
    return next(before_hosts, None) or next(before_words, None) or last_in_segment[0]


def _is_branch(url: re.Match[str], at: int, is_ssh: bool) -> bool:
    """Whether this `@` of a repository's URL names a branch. SSH takes no password, so there a doubt means it does."""
    text = url.string
    is_last_in_path = _BRANCH.match(text, at) and text.find("/", url.start("rest"), at) >= 0
    return bool(is_last_in_path) and (is_ssh or not _PLAIN_HOST.match(text, at))


def _possible_ends(url: re.Match[str], is_database: bool) -> Iterator[int]:
    """The position of each `@` that could end the password."""
    text, (start, end) = url.string, url.span("rest")
    slash = text.find("/", start, end)
    previous = None
    for at in (each.start() for each in _AT.finditer(text, start, end + 1)):
        is_in_path = 0 <= slash < at
        if is_in_path and (at - start > _LONGEST_WITH_A_SLASH or not _PLAIN_USER.fullmatch(url["user"])):
            return
        if previous is not None:
            if _url_ends_between(text, previous, at):
                return
        elif not is_in_path:
            if _is_host_and_port(url, at):
                return
        elif not _is_password_with_slash(url, at, is_database):
            continue
        yield (previous := at)


def _url_ends_between(text: str, previous: int, at: int) -> bool:
    """Whether a login ends at `previous`, so that the `@` at `at` is part of a query or of whatever follows the URL."""
    between = text[previous:at]
    if _QUERY.search(between):
        return True
    if not ("/" in between or _PLAIN_HOST.match(between)):
        return bool(_END_OF_URL.search(between) and _DOMAIN_ALONE.match(text, at))
    is_address = _SEPARATOR.search(between) and _DOMAIN_ALONE.match(text, at)
    return bool(is_address or _PARAMETER.search(between) or _END_OF_URL.search(between))


def _is_host_and_port(url: re.Match[str], at: int) -> bool:
    """Whether a URL with no slash before `at` has no login, as in `http://localhost:80?to=ann@corp.example`."""
    text = url.string
    if not (port := _PORT.match(text, url.start("rest"), at)):
        return False
    is_host_name, is_usual = _HOST_NAME.fullmatch(url["user"]) is not None, _is_usual(port)
    if _PARAMETER.match(text, port.end()) or _END_OF_URL.match(text, port.end()):
        return is_host_name or is_usual
    return is_host_name and is_usual and not _HOST_AND_PORT.match(text, at)


def _is_password_with_slash(url: re.Match[str], at: int, is_database: bool) -> bool:
    """Whether what stands between the colon and `at` is a password, and not a port and a path."""
    text, user = url.string, url["user"]
    typed = text[url.start("rest") : at]
    port = _PORT.match(typed) if user else None
    is_host_name = _HOST_NAME.fullmatch(user) is not None
    if user in _NO_USERS or (_END_OF_URL.search(typed) and not _HOST_AND_MORE.match(text, at)):
        return False
    if (port or (is_host_name and not is_database)) and (_PARAMETER.search(typed) or _END_OF_URL.search(typed)):
        return False
    if port and _is_usual(port):
        if not is_database:
            return bool(_HOST_AND_PORT.match(text, at)) and not (is_host_name or _SEPARATOR.search(typed))
        is_address = _SEPARATOR.search(typed) and _DOMAIN_ALONE.match(text, at)
        return bool(_HOST_AND_MORE.match(text, at)) or not (is_host_name or is_address)
    if is_database:
        return True
    if _PLAIN_HOST.match(text, at):
        return not (port and is_host_name and (typed.endswith("/") or not _HOST_AND_MORE.match(text, at)))
    return not is_host_name and _WORD_AS_HOST.match(text, at) is not None


def _is_usual(port: re.Match[str]) -> bool:
    """Whether servers listen on this port. A stand-in for one, such as `${PORT}`, counts."""
    number = port["number"]
    return not number or (number[0] != "0" and (int(number) in _LOW_PORTS or 1024 <= int(number) <= 65535))
