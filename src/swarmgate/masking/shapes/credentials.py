"""Credentials that have a structure and not just a prefix: private keys, JWTs and passwords in connection strings."""

import re
from base64 import b64decode
from collections.abc import Iterator

from swarmgate.masking.shapes.shape import Shape, Span, spans_of
from swarmgate.masking.url_logins import url_logins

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


def _password(text: str, user: str, start: int, end: int) -> Iterator[Span]:
    """The span of a password, unless it only stands for one."""
    if default := _DEFAULT.fullmatch(text, start, end):
        yield default.span(1)
    elif not _REFERENCE.fullmatch(text, start, end) and not _IDIOM.fullmatch(f"{user}:{text[start:end]}"):
        yield start, end


# `password` may be a real password. It is a placeholder only in a URL that cannot be dialled, as with `host:port`.
_URL_TEMPLATE = re.compile(r"(?i)(?:pass(?:word|wd)?|pwd|secret|token)@(?:<[a-z_ -]{1,32}+>|[a-z]{1,32}+:port\b)")


def _url_passwords(text: str) -> Iterator[Span]:
    for user, _, start, end in url_logins(text):
        if not ((template := _URL_TEMPLATE.match(text, start)) and template.end() > end + 1):
            yield from _password(text, user, start, end)


# A parser ends a URL's host at a slash in the password, and then quotes the password's start as a port that is wrong.
# These are the words of Python's `urllib`, which redis-py uses, and of libpq.
_WRONG_PORT = re.compile(
    r"""Port could not be cast to integer value as '([^\s'"\\\0]++)'"""
    r"""|invalid integer value "([^\s"\\\0]++)" for connection option "port\""""
)
_MISTYPED_PORT = re.compile(r"(?i)[\d\W]++|\W*+(?:[a-z]++_)*port\W*+|none|null|undefined|\d++,.*")


def _passwords_taken_for_ports(text: str) -> Iterator[Span]:
    for match in _WRONG_PORT.finditer(text):
        if not _MISTYPED_PORT.fullmatch(match[1] or match[2]):
            yield from _password(text, "", *match.span(match.lastindex or 0))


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
            yield from _password(text, match["user"], *match.span("password"))


_ORACLE_CLIENT = r"(?:jdbc:oracle:[a-z0-9]+:|sqlplus (?:-[A-Za-z] )?)"
_ORACLE_LOGIN = re.compile(_ORACLE_CLIENT + r"""(?P<user>[^\s/@":]{1,128}+)/(?P<password>[^\s@"\\\0]{1,128}+)@""")


def _oracle_passwords(text: str) -> Iterator[Span]:
    for match in _ORACLE_LOGIN.finditer(text):
        yield from _password(text, match["user"], *match.span("password"))


PASSWORDS = (
    Shape("password", r'://[^\s/:"]*:[^\s"]+@', _url_passwords, is_credential=True),
    Shape("password", "to integer value as '|invalid integer value ", _passwords_taken_for_ports, is_credential=True),
    Shape("password", _GO_NETWORK.pattern, _go_dsn_passwords, is_credential=True),
    Shape("password", "jdbc:oracle:|sqlplus ", _oracle_passwords, is_credential=True),
)
