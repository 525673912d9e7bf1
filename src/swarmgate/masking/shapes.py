"""Values known by their shape or checksum, whatever their key.

Each pattern starts on a literal or a small class and never backtracks far, so `re` runs it in linear time.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from stdnum import iban

Span = tuple[int, int]


@dataclass(frozen=True)
class Shape:
    kind: str
    hint: str  # for RE2, over UTF-8 bytes: it matches wherever `find` might find something
    find: Callable[[str], Iterator[Span]]
    is_credential: bool = False


def _spans(pattern: str, valid: Callable[[re.Match[str]], object] = bool) -> Callable[[str], Iterator[Span]]:
    """The pattern's group, if it has one, is what is hidden."""
    finditer = re.compile(pattern, re.ASCII).finditer
    return lambda text: (match.span(match.lastindex or 0) for match in finditer(text) if valid(match))


def _credential(kind: str, *formats: tuple[str, str]) -> list[Shape]:
    """Each format is a literal prefix and a pattern for the rest."""
    return [
        Shape(kind, prefix + rest, _spans(rf"{prefix}(?<![A-Za-z0-9]{prefix}){rest}"), is_credential=True)
        for prefix, rest in formats
    ]


_DOMAIN = r"(?!v?\d++\.\d)(?:[\w-]{1,63}+\.){1,8}([a-zA-Z]{2,24}+(?![\d_])|[^\W\d_a-zA-Z]{2,24}+)"
_LOCAL_BACKWARDS = re.compile(r"[\w.+%-]++(?:'[a-zA-Z]{1,2}\b(?:\.[\w.]++)?)?")
_FILE_ENDING = re.compile(r"png|jpe?g|gif|svg|webp|avif|ico|css|js|mjs|json|ts|tsx|html|service|socket|timer|tgz")


def _emails(at_sign: str) -> Callable[[str], Iterator[Span]]:
    finditer = re.compile(at_sign + _DOMAIN).finditer

    def find(text: str) -> Iterator[Span]:
        done = 0
        for match in finditer(text):
            at = match.start()
            local = _LOCAL_BACKWARDS.match(text[max(at - 128, done) : at][::-1])
            if local and local[0] != "tig" and not _FILE_ENDING.fullmatch(match[1]):  # git@host is no mailbox
                done = match.end()
                yield at - local.end(), done

    return find


_ISSUED = re.compile(
    r"4\d{15}(?:\d{3})?|(?:5[1-5]|2[2-7]|35|6[245])\d{14}|6011\d{12}|3[47]\d{13}|3(?:0[0-5]|[68]\d)\d{11}"
)
_DOUBLED = str.maketrans("0123456789", "0246813579")
_UNDER_AN_ID = re.compile(r"(?:(?:\b|_)(?:id|ID)|Id)[\"']?\s*[:=]\s*[\"']?\Z")


def _is_card(match: re.Match[str]) -> bool:
    digits = match[0].replace(" ", "").replace("-", "")
    luhn = sum(map(int, digits[::-2] + digits[-2::-2].translate(_DOUBLED)))
    if luhn % 10 or not _ISSUED.fullmatch(digits):
        return False
    return not _UNDER_AN_ID.search(match.string, max(match.start() - 12, 0), match.start())


_IBAN = re.compile(r"[A-Z](?<!\w.)[A-Z]\d\d(?=((?: ?[A-Z0-9]{4}){2,7}(?: ?[A-Z0-9]{1,3})?)\b)", re.ASCII)


def _ibans(text: str) -> Iterator[Span]:
    done = 0
    for match in _IBAN.finditer(text):
        written = match[0] + match[1]
        while len(written) >= 15 and match.start() >= done:
            compact = written.replace(" ", "")
            number = int("".join([str(int(char, 36)) for char in compact[4:] + compact[:4]]))
            if number % 97 == 1 and iban.is_valid(compact, check_country=False):
                done = match.start() + len(written)
                yield match.start(), done
            written = written.rpartition(" ")[0]  # the last group may be the next word, such as BIC


_NOT_A_PHONE = re.compile(r"\+\d+\.\d+|\+\d{4}-\d\d-\d\d.*|\+0.*|\+1(?:\D*+\d){8,9}+")


def _is_phone(match: re.Match[str]) -> bool:
    return not _NOT_A_PHONE.fullmatch(match[0])


_PEM = r"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
_PEM_BODY = r"(?:(?:\s|\\[nr])*+(?:[A-Z][\w-]{1,20}: [^\r\n\"\\]*+|[A-Za-z0-9+/=]++))++"
# A whole block, whatever stands before each line (a diff's sign, a line number). `_PEM_BODY` is for one cut short.
_PEM_WHOLE = r'(?:[^"-]++|-(?!----(?:END|BEGIN)))++-----END [A-Z0-9 ]{0,40}-----'

# In the order in which they are applied: a URL's password goes before `password@host` can pass for an email.
SHAPES = (
    Shape("private_key", _PEM, _spans(f"{_PEM}(?:{_PEM_WHOLE}|{_PEM_BODY})"), is_credential=True),
    Shape(
        "password",
        r'://[^\s/:"]*:[^\s/"]+@',
        _spans(r'://[^\s/:"\\\[]{0,256}+:(?!\[REDACTED:|\$?\{)([^\s/"\\]{1,512})@(?=[\w\[])'),
        is_credential=True,
    ),
    *_credential(
        "api_key",
        ("sk-", r"(?:(?:proj|ant|svcacct|admin|or)-[\w-]{20,}|[A-Za-z0-9]{20,})"),
        ("sk_", r"(?:live|test)_[A-Za-z0-9]{16,}"),
        ("rk_", r"(?:live|test)_[A-Za-z0-9]{16,}"),
        ("whsec_", r"[A-Za-z0-9+/]{24,}"),
        ("AKIA", r"[A-Z0-9]{16}\b"),
        ("ASIA", r"[A-Z0-9]{16}\b"),
        ("AIza", r"[\w-]{35,}"),
        ("GOCSPX-", r"[\w-]{24,}"),
        (r"SG\.", r"[\w-]{22}\.[\w-]{40,}"),
    ),
    *_credential(
        "token",
        ("sg_", r"[\w-]{43}"),  # the gateway's own
        ("sgc_", r"[0-9a-f]{64}"),
        ("gh", r"[pousr]_[A-Za-z0-9]{30,}"),
        ("github_pat_", r"\w{22,}"),
        ("glpat-", r"[\w-]{20,}"),
        ("xox", r"[abeprs]-\d[A-Za-z0-9-]{10,}"),
        ("npm_", r"[A-Za-z0-9]{36,}"),
        ("pypi-", r"AgE[\w-]{40,}"),
        ("hf_", r"[A-Za-z0-9]{34,}"),
        (r"ya29\.", r"[\w.-]{20,}"),
    ),
    Shape("token", r"eyJ[\w-]+\.eyJ", _spans(r"eyJ(?<![\w-]eyJ)[\w-]{8,}+\.eyJ[\w-]++\.[\w-]*+"), is_credential=True),
    Shape("email", r"@[\w\x80-\xff.-]+\.[a-zA-Z\x80-\xff]", _emails("@")),
    Shape("email", r"%40[\w.-]+\.[a-zA-Z]", _emails("%40")),
    Shape("iban", r"[A-Z]{2}\d\d(?: ?[A-Z0-9]){11}", _ibans),
    Shape(
        "credit_card",
        r"[2-6]\d{3}[ -]?\d{4}[ -]?\d\d[ -]?\d\d[ -]?\d\d",
        _spans(
            r"[2-6](?<![\w+].)(?<!\d[.-].)(?<!\w-.)\d{3}(?:\d{10,15}+|[ -]\d{6}[ -]\d{4,5}+|(?:[ -]\d{4}){3})"
            r"(?!\w|[.-]\d)",
            _is_card,
        ),
    ),
    Shape(
        "ssn",
        r"\d{3}-\d\d-\d{4}",
        _spans(r"[0-8](?<![\w-].)\d\d(?<!000|666)-(?!00)\d\d-(?!0000)\d{4}(?!\w|-\w)"),
    ),
    Shape(
        "phone", r"\+[1-9](?:[ .()-]{0,2}\d){8}", _spans(r"\+(?<![\w+]\+)\d(?:[ .()-]{0,2}+\d){8,14}(?!\w)", _is_phone)
    ),
)

# The gateway's own delegation tokens carry unmasked state, so no mode and no token reveals them.
ALWAYS = tuple(_credential("token", ("eyJpc3MiOiJzd2FybWdhdGUi", r"[\w-]+\.[\w-]{43}")))
