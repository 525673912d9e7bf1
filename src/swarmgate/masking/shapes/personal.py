"""Email addresses, phone numbers and social security numbers, and the many things that only look like them."""

import re
from collections.abc import Iterator

from swarmgate.masking.shapes.shape import Find, Shape, Span, spans_of

# Email addresses. The search is for the `@` and the domain, and the local part is then read backwards from there.

_DOMAIN = r"(?!v?\d++\.\d)((?:[\w-]{1,63}+\.){1,8})([a-zA-Z]{2,24}+(?!\d)|[^\W\d_a-zA-Z]{2,24}+)"
# Scripts that put no space between words are part of an address only if its local part ends in one.
_LOCAL_BACKWARDS = re.compile(
    r"[a-zA-Z0-9_.+%\u00c0-\u052f\u1e00-\u1eff-]++(?:'[a-zA-Z]{1,2}\b(?:\.[\w.]++)?)?|\w[\w.+%-]*+"
)
_USUAL_ENDINGS = frozenset(["com", "org", "net", "edu", "gov", "mil", "int", "info", "biz", "dev", "app", "example"])
_FILE_ENDING = re.compile(
    r"png|jpe?g|gif|svg|webp|avif|ico|pdf|css|[cm]?js|jsx|json|tsx?|html|txt|csv|log|ya?ml|xml|conf|lock|eml|tgz|gz"
    r"|patch|service|socket|timer|target|slice|mount"
)
_RECEIVER = re.compile(r"(?:self|cls|this|np|jnp|torch)\.")
_SSH_VENDORS = frozenset(["@openssh.com", "@libssh.org"])
_SSH_EXTENSION = re.compile(r".*[\d-].*|zlib|f?statvfs|hardlink|fsync|lsetstat|limits|keepalive|hostkeys|ping|eow|tun")
_REMOTE_PATH = re.compile(r":(?:[/~]|\.\.?/|[A-Za-z_][\w.-]{0,64}?(?:/[\w.~*-]|\.git\b)|v3/)")
_URL_LOGIN = re.compile(r"(?<!mailto)://(?:[^\s/:@\"]*+:(?:\$|%\(\w++\))?)?\Z")
_SECOND_AT = re.compile(r'(?::[^/@"\n]{0,512}+)?@')
_MESSAGE_ID = re.compile(
    r"""(?:message[-_ ]?id|msgid|in[-_]?reply[-_]?to|references|content[-_]?id)["']?\s*+[:=][\s"'\[]*+"""
    r"""(?:<[^\s<>]*+>[\s,"']*+)*+<[^\s<>]*+\Z"""
)
_ESCAPE = re.compile(r"[nrt]|(?:x[0-9a-f]{2}|[0-3][0-7]{2}).?")  # In a literal, as in `\n@app.route`.
_SSH_COMMAND = re.compile(r"s(?:sh|ftp|sh-copy-id)(?: -\w++(?: [^\s-]\S*+)?)* \Z")


def _is_code(text: str, local: str, host: str, ending: str, end: int) -> bool:
    """Whether this is a matrix product or an object's name, such as `x@self.weight` or `Worker@1b6d3586.run(`."""
    if ending.lower() in _USUAL_ENDINGS:
        return False
    if _RECEIVER.match(host):
        return True
    if len(ending) == 2 and (ending.islower() or ending.isupper()):  # It may be a country's.
        return False
    if not _USUAL_ENDINGS.isdisjoint(host.split(".")[1:]):  # A sentence goes on without a space after its full stop.
        return False
    is_camel_case = ending[0].islower() and not ending.islower()
    return is_camel_case or text.startswith(("(", "[", "_", "-"), end) or bool(_RECEIVER.match(local))


def _is_login_or_id(text: str, start: int, local: str, end: int) -> bool:
    """Whether what stands around `local@host` shows it to be a login on a host, or the id of a message."""
    before, after = text[start - 1 : start], text[end : end + 1]
    if after == ":" and _REMOTE_PATH.match(text, end):
        return True
    if after == ">" and _MESSAGE_ID.search(text[max(start - 400, 0) : start].lower()):
        return True
    if local in ("git", "%s", "%d"):
        return before != "<" or local != "git"  # A commit's author may have the mailbox `git`.
    if before == "\\":
        return bool(_ESCAPE.fullmatch(local))
    if before == " ":
        return bool(_SSH_COMMAND.search(text, start - 100, start))
    if before in ("/", ":", "$", ")"):
        if text.endswith("cid:", 0, start) or (before == "$" and local.isupper()):
            return True
        # A URL's user is a mailbox only where the real host follows, as in `smtp://ann@corp.example:pw@host`.
        return bool(_URL_LOGIN.search(text, start - 100, start)) and not _SECOND_AT.match(text, end)
    return before == "=" and text.endswith("X-Goog-Credential=", 0, start)  # A presigned link needs it.


def _emails(at_sign: str) -> Find:
    finditer = re.compile(at_sign + _DOMAIN).finditer

    def find(text: str) -> Iterator[Span]:
        done = 0
        for match in finditer(text):
            at, end = match.span()
            if not (backwards := _LOCAL_BACKWARDS.match(text[max(at - 128, done) : at][::-1])):
                continue
            local = backwards[0][::-1].lstrip("+-.")  # What is stripped is a diff's sign, a dash or an ellipsis.
            host, ending = match.groups()
            if ending not in _USUAL_ENDINGS:
                if _FILE_ENDING.fullmatch(ending):  # `logo@2x.png` is no address, but `ann@corp.com.pdf` holds one.
                    if host.count(".") < 2 or not _is_usual(host.split(".")[-2]):
                        continue
                    end = match.end(1) - 1
                elif _is_code(text, local, host, ending, end):
                    continue
            if match[0] in _SSH_VENDORS and _SSH_EXTENSION.fullmatch(local):
                continue
            if local.strip("%") and not _is_login_or_id(text, at - len(local), local, end):
                done = end
                yield at - len(local), end

    return find


def _is_usual(ending: str) -> bool:
    return ending in _USUAL_ENDINGS or (len(ending) == 2 and ending.isalpha() and not _FILE_ENDING.fullmatch(ending))


EMAILS = (
    Shape("email", r"@[\w\x80-\xff.-]+\.[a-zA-Z\x80-\xff]", _emails("@")),
    Shape("email", r"%40[\w.-]+\.[a-zA-Z]", _emails("%40")),
)

# Phone numbers, from their `+`.

_NEXT_DIGIT = r"(?:[ .()\u00a0-]{0,2}+\d)"
# The first two forms have a known end, so a number that follows them is left alone.
_PHONE = re.compile(
    rf"\+(?<!\w\+)(?:[1-9]\d{{10,14}}+|1{_NEXT_DIGIT}{{10}}|[1-9]{_NEXT_DIGIT}{{8,14}})(?!\w)", re.ASCII
)
_NOT_A_PHONE = re.compile(
    r"\+(?:\d++\.(?:\d++|\d{5,}+[ -].*)"  # A decimal, or a pair of coordinates.
    r"|\d{4}-\d\d-\d\d.*"  # A date.
    r"|1(?:\D*+\d){8,9}+"  # It is too short for North America.
    r"|(?:21[04579]|28|29[2-6]|42[24-9]|8[39]).*)"  # No country has this code.
)
_QUANTITY = re.compile(r"""(?:bytes|size|delta|offset|diff|(?<!ac)count|total|balance|amount)["']?[:=] ?["']?\Z""")
_UNIT = re.compile(r" ?(?:bytes|[kKMG]i?B|[nuµm]s)\b")
_HUNK = re.compile(r"@@ -\d+(?:,\d+)? \+\d+(?:,\d+)? @@.*+(?:\n[ +\\-].*+|\n\r?(?=\n))*+")


def _phones(text: str) -> Iterator[Span]:
    hunks = (hunk.span() for hunk in _HUNK.finditer(text))
    hunk = (0, 0)
    for match in _PHONE.finditer(text):
        start, end = match.span()
        if _NOT_A_PHONE.fullmatch(match[0]) or _UNIT.match(text, end):
            continue
        if text.endswith("\n", 0, start):
            while hunk[1] < start:
                hunk = next(hunks, (len(text), len(text)))
            if hunk[0] < start:  # In a diff, this `+` marks an added line.
                continue
        elif _QUANTITY.search(text, start - 12, start):
            continue
        yield start, end


PHONE = Shape("phone", r"\+[1-9](?:[ .()\xc2\xa0-]{0,3}\d){8}", _phones)

SSN = Shape(
    "ssn", r"\d{3}-\d\d-\d{4}", spans_of(r"[0-8](?<![\w-].)\d\d(?<!000|666)-(?!00)\d\d-(?!0000)\d{4}(?!\w|-\w)")
)
