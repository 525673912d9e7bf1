"""Credentials that have a structure and not just a prefix: private keys, JWTs and passwords in connection strings."""

import re
from base64 import b64decode
from collections.abc import Iterator

from swarmgate.masking.shapes.shape import Shape, Span, spans_of

# Private keys.

_LABEL = r"[A-Z0-9 ]{0,24}PRIVATE KEY(?: BLOCK)?[- ]----"
_BEGIN = re.compile(rf"----[- ]BEGIN {_LABEL}")
_END = re.compile(rf"----[- ]END {_LABEL}")
# The rest of a whole block, whatever stands before each of its lines.
_TO_THE_END = re.compile(r'((?:[^"-]++|-(?!---[- ](?:END|BEGIN)))++)----[- ]END [A-Z0-9 ]{0,40}[- ]----')
# What may stand between two lines of a key: a line number, a diff's or comment's sign, or the joint of two literals.
_GAP = r"""(?:[\s>#*|,"'`.-]|\\[nr]|\+(?=[\s"'])|\d{1,6}[\s:|→-]){0,200}+"""
_HEADERS = rf'(?:{_GAP}(?:Proc-Type|DEK-Info|Version|Comment): [^\r\n"\\]{{0,200}}+){{0,4}}+'
_BASE64 = "[A-Za-z0-9+/]"
_FULL_LINE = re.compile(rf'{_HEADERS}{_GAP}({_BASE64}{{20,}}+=*+)(?!":)')
# A short line could be the next word, so it needs padding, the END line or a sign that the text was cut there.
_LAST_LINE = re.compile(
    rf"{_GAP}((?:{_BASE64}{{4}})*+{_BASE64}{{2,3}}=++(?!\w)|{_BASE64}++(?={_GAP}END ))"
    rf'|(?:\s|\\[nr])*+({_BASE64}++)(?=\.\.\.|[…"]|\s*+\Z)'
)
_FIRST_LINE_CUT = re.compile(rf"{_GAP}(MI{_BASE64}*+|{_BASE64}{{8,}}+(?=\.\.\.|…|\s*+\Z))")
_BASE64_RUN = re.compile(r"[A-Za-z0-9+/]{32}")
_CODE_OR_PROSE = re.compile(r"['`{<(\[]|\b(?:and|with)\b|\A(?:[\s.…]|\\[nr])*+\Z")
# Read backwards from the END line: a last line of any length, and then full lines.
_LINES_BACKWARDS = re.compile(r"\s++=*+[A-Za-z0-9+/]++(?:\s++[A-Za-z0-9+/]{40,}+)*+")


def _key_lines(text: str, at: int) -> Iterator[Span]:
    """The lines of base64 that follow `at`. They make one span, except where a double quote parts them."""
    start = end = -1
    is_full = True
    while is_full:
        line = _FULL_LINE.match(text, at)
        is_full = line is not None
        if not (line := line or (_LAST_LINE if start >= 0 else _FIRST_LINE_CUT).match(text, at)):
            break
        first = line.start(line.lastindex or 0)
        if start < 0 or '"' in text[at:first]:
            if start >= 0:
                yield start, end
            start = first
        at = end = line.end()
    if start >= 0:
        yield start, end


def _pem_blocks(text: str) -> Iterator[Span]:
    done = 0
    for begin in _BEGIN.finditer(text):
        if begin.start() < done:
            continue
        whole = _TO_THE_END.match(text, begin.end())
        if whole and (_BASE64_RUN.search(whole[1]) or not _CODE_OR_PROSE.search(whole[1])):
            done = whole.end()
            yield begin.start(), done
            continue
        # The block is cut short, or is written as several string literals, or this is only a mention of one.
        for number, (start, done) in enumerate(_key_lines(text, begin.end())):
            yield begin.start() if number == 0 and '"' not in text[begin.end() : start] else start, done


def _pem_tails(text: str) -> Iterator[Span]:
    """The end of a block whose BEGIN line is gone, as `tail` leaves it."""
    done = 0
    for end in _END.finditer(text):
        lines = _LINES_BACKWARDS.match(text[done : end.start()][::-1])
        done = end.end()
        if lines and _BASE64_RUN.search(lines[0]):
            yield end.start() - lines.end(), done


_PUTTY = re.compile(r"Private-Lines: \d++\s++([A-Za-z0-9+/]{20,}+=*+(?:\r?\n[ \t]*+[A-Za-z0-9+/=]++(?![^\r\n\"]))*+)")


def _putty_keys(text: str) -> Iterator[Span]:
    return (match.span(1) for match in _PUTTY.finditer(text))


_ENCODED_BEGIN = "LS0tLS1CRUdJTi"  # This is `-----BEGIN ` in base64, as a kubeconfig or an environment variable has it.
_ENCODED_PEM = re.compile(
    rf"{_ENCODED_BEGIN}[A-Za-z0-9+/]{{22,}}+(?:(?<=[A-Za-z0-9+/]{{60}})\r?\n[ \t]*+[A-Za-z0-9+/]++(?![^=\r\n\"]))*+=*+"
)


def _encoded_pem_blocks(text: str) -> Iterator[Span]:
    for match in _ENCODED_PEM.finditer(text):
        head = match[0][:60].split()[0].rstrip("=")
        if b"PRIVATE" in b64decode(head[: len(head) // 4 * 4]):
            yield match.span()


PRIVATE_KEYS = (
    Shape("private_key", r"-[- ]BEGIN [A-Z0-9 ]*PRIVATE KEY", _pem_blocks, is_credential=True),
    Shape("private_key", r"-[- ]END [A-Z0-9 ]*PRIVATE KEY", _pem_tails, is_credential=True),
    Shape("private_key", "Private-Lines: ", _putty_keys, is_credential=True),
    Shape("private_key", _ENCODED_BEGIN, _encoded_pem_blocks, is_credential=True),
)

# A signed JWT has three parts, of which the last may have been cut off. An encrypted one has five.
JWT = Shape(
    "token",
    r"eyJ[\w-]+\.[\w.]",
    spans_of(
        r"eyJ(?:(?<![\w-]eyJ)|(?<=%[0-9A-F]{2}eyJ)|(?<=\\[nrt]eyJ))[\w-]{8,}+"
        r"(?:\.[\w-]*+(?:\.[\w-]{16,}+){3}|\.(?:eyJ|ewo)[\w-]++(?:\.[\w-]*+)?)"
    ),
    is_credential=True,
)

# Passwords in connection strings.

_REFERENCE = re.compile(
    r"""
    [$\#]?\{.*\} | \$\(.*\) | <.*> | \[.*\]                     # ${PW}, {password}, $(PW), <password>, [:password]
    | \$[A-Z_][A-Z0-9_]* | \$\d | \$(?i:[a-z_:]*(?:pass|pw|secret|token)[a-z_]*)
    | %(?:\(\w+\))?[svr] | %[A-Z_]{3,}%                         # %s, %(pw)s, %DB_PASSWORD%
    | \*+ | [xX]{3,} | \.{3} | … | •+ | REDACTED
    | (?:[A-Z]+_)*PASSWORD | (?i:your[-_]?(?:password|token))
    | '\+[\w.]+\+'                                              # The joint of two string literals.
    """,
    re.VERBOSE,
)
_DEFAULT = re.compile(r"\$\{\w+:?-([^$}]+)\}")
# Documentation writes these, and Oracle's sample account, where the reader's own login goes.
_IDIOM = re.compile(
    r"\[?(?:(?:my|your)?[-_]?user(?:name)?)?\[?:(?:my|your)?[-_]?pass(?:word|wd|phrase)?\]?|u:p|scott:tiger",
    re.IGNORECASE,
)


def _password(match: re.Match[str]) -> Iterator[Span]:
    """The span of the group `password`, unless that only stands for a password."""
    start, end = match.span("password")
    if default := _DEFAULT.fullmatch(match.string, start, end):
        yield default.span(1)
    elif not _REFERENCE.fullmatch(match["password"]) and not _IDIOM.fullmatch(f"{match['user']}:{match['password']}"):
        yield start, end


# People leave `@` unescaped in a password. So it runs to the last `@`, unless an earlier one is plainly before a host.
_IN_URL = re.compile(
    r"""://(?P<user>(?:\$\{[\w:.-]{1,64}+\}|[^\s/:"\\\[\0]){0,256}+):(?!\[REDACTED:)"""
    r"""(?P<password>[^\s/"\\@\0]{1,512}+(?=@[\w-]++[.:][\w.:-]++[?,;'<|)])|[^\s/"\\\0]{1,512})"""
    r"""@(?!sha256:)(?=[\w\[${<%/])"""
)
# A slash in a password looks like the start of a path. What follows the user's colon is then neither a port nor a
# stand-in for one, and it ends before a query, another URL or a table's next cell.
_USER = r"://(?!localhost:)(?P<user>[\w.%@-]{0,64}+):(?!\d{1,5}[/?#]|\$?\{|(?i:port|\$\w+|%[sdv])/)"
_NOT_AN_END = r"""(?:(?!://|[?&]\w{1,32}=)[^\s"'`\\\0,;|<>])"""
# A database's path holds no `@`, so the password runs to the last one.
_IN_DATABASE_URL = re.compile(rf"{_USER}(?P<password>{_NOT_AN_END}{{1,256}})@(?=\w)")
_DATABASE_SCHEME = re.compile(
    r"(?:postgres|postgresql|mysql|mariadb|mssql|sqlserver|oracle|mongodb|rediss?|valkeys?|amqps?|clickhouse"
    r"|cockroachdb|redshift|snowflake|trino|neo4j|bolt|nats|mqtts?|socks[45][ah]?)(?:\+\w+)?\Z"
)
# Other paths may hold one, so there it runs to the first that stands plainly before a host.
_IN_WEB_URL = re.compile(
    rf"{_USER}(?P<password>{_NOT_AN_END}{{1,256}}?)"
    r"@(?=(?:[\w-]++\.)++[a-zA-Z]{2}|(?:\d++\.){3}\d|localhost|[\w-]++:\d|\$?\{|\[[\da-f]*:)"
)
_WEB_SCHEME = re.compile(r"(?:http|ws|rtsp|s?ftp|smtp|imap|ldap)s?\Z")
_HOST_AND_PORT = re.compile(r"://(?:localhost|[\w-]++\.[\w.-]++):\d{1,5}[?#,;|'<>)]")
# `password` may be a real password. It is a placeholder only in a URL that cannot be dialled, as with `host:port`.
_URL_TEMPLATE = re.compile(r"(?i)(?:pass(?:word|wd)?|pwd|secret|token)@(?:<[a-z_ -]{1,32}+>|[a-z]{1,32}+:port\b)")


def _url_passwords(text: str) -> Iterator[Span]:
    for match in _IN_URL.finditer(text):
        if (template := _URL_TEMPLATE.match(text, match.start("password"))) and template.end() > match.end():
            continue
        if not _HOST_AND_PORT.match(match[0]):  # In `http://localhost:80?to=a@b.example`, the `@` is the query's.
            yield from _password(match)


def _url_passwords_with_slashes(text: str) -> Iterator[Span]:
    for user in re.finditer(_USER, text):
        at = user.start()
        for scheme, login in ((_DATABASE_SCHEME, _IN_DATABASE_URL), (_WEB_SCHEME, _IN_WEB_URL)):
            match = scheme.search(text, max(at - 32, 0), at) and login.match(text, at)
            if match and "/" in match["password"]:
                yield from _password(match)


_GO_NETWORK = re.compile(r"@(?:tcp[46]?|unix|cloudsql)\(")
_WORD_BACKWARDS = re.compile(r'[^\s"\\\0]*+')
_GO_LOGIN = re.compile(
    r"(?:[\w.-]++:(?://|(?=['`]))|['`(=,\[]|[\w.-]++(?!:))*+"  # This passes over `DSN=`, `open('` or `mysql://`.
    r"(?P<user>[\w.-]++|\$?\{[\w:.]*+\}|\$\w++|%\w|<\w++>):(?P<password>.++)"
)


def _go_dsn_passwords(text: str) -> Iterator[Span]:
    """The form `user:password@tcp(host)/database`, which has no scheme."""
    done = 0
    for network in _GO_NETWORK.finditer(text):
        at = network.start()
        word = _WORD_BACKWARDS.match(text[max(at - 512, done) : at][::-1])
        done = network.end()
        if word and (match := _GO_LOGIN.fullmatch(text, at - word.end(), at)):
            yield from _password(match)


_ORACLE_CLIENT = r"(?:jdbc:oracle:[a-z0-9]+:|sqlplus (?:-[A-Za-z] )?)"
_ORACLE_LOGIN = re.compile(_ORACLE_CLIENT + r"""(?P<user>[^\s/@":]{1,128}+)/(?P<password>[^\s@"\\\0]{1,128}+)@""")


def _oracle_passwords(text: str) -> Iterator[Span]:
    for match in _ORACLE_LOGIN.finditer(text):
        yield from _password(match)


PASSWORDS = (
    # This goes first, or the next would take a part of such a password for all of it.
    Shape("password", r'://[\w.%@-]*:[^\s/"]*/[^\s"]*@', _url_passwords_with_slashes, is_credential=True),
    Shape("password", r'://[^\s/:"]*:[^\s/"]+@', _url_passwords, is_credential=True),
    Shape("password", _GO_NETWORK.pattern, _go_dsn_passwords, is_credential=True),
    Shape("password", "jdbc:oracle:|sqlplus ", _oracle_passwords, is_credential=True),
)
