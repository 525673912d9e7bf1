"""Presigned links. Handing one out is its tool's purpose, and it works only while every character of it is intact."""

import re

from swarmgate.masking.findings import Finding
from swarmgate.masking.judge.keys import Keys
from swarmgate.masking.names import CREDENTIAL_KINDS, Form, name_of

_SIGNATURE = re.compile(r"[?&;](?:X-(?:Amz|Goog|Oss)-Signature|Signature|sig)=|/object/sign/|[?&;]alt=media&")
_LINK = re.compile(r"""https?://[^\s"'<>\\)]++""")
_PARAMETER = re.compile(r"[?&;]([\w.-]{1,64}+)=\Z")
_SIGNING = ("x-amz-", "x-goog-", "x-oss-", "awsaccesskeyid")


def signed_links(text: str) -> list[tuple[int, int]]:
    """The span of each link's query."""
    if "://" not in text or not _SIGNATURE.search(text):
        return []
    links = (link for link in _LINK.finditer(text) if "?" in link[0] and _SIGNATURE.search(link[0]))
    return [(link.start() + link[0].index("?"), link.end()) for link in links]


def outside_links(text: str, links: list[tuple[int, int]], found: list[Finding], keys: Keys) -> list[Finding]:
    """In such a link, a value stays hidden only under an operator's key or under a credential's full name."""
    remaining, outside = iter(links), []
    link = next(remaining, None)
    for each in sorted(found):
        while link and link[1] <= each.start:
            link = next(remaining, None)
        parameter = link and link[0] < each.start and _PARAMETER.search(text, max(each.start - 66, 0), each.start)
        if parameter and each.value and not keys.hides([parameter[1]]):
            name = None if parameter[1].lower().startswith(_SIGNING) else name_of(parameter[1])
            if not (name and name.kind in CREDENTIAL_KINDS and name.form is Form.ANY):
                continue
        outside.append(each)
    return outside
