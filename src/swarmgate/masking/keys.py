"""Which keys hold something to hide."""

import re
from collections.abc import Collection
from functools import lru_cache

from swarmgate.config.policy import Mask
from swarmgate.masking.markers import OPENING
from swarmgate.masking.syntax import unescaped

KEEP = "keep"  # the verdict on a key whose personal data stays visible
BY_PATH = "by path"  # the verdict depends on the keys above it
LONGEST = 128  # of a longer key, only the end is read
_REMEMBERED = 4096

# A key's last words, in lower case and run together.
_NAMES = {
    "email": "email emails emailaddress emailaddresses emailaddr",
    "password": "password passwords passwd passphrase passcode passwordhash passwordconfirmation dbpass dbpwd",
    "secret": "secret secrets secretkey secretaccesskey clientsecret signingkey encryptionkey secretstring",
    "credit_card": "creditcard creditcards creditcardnumber cardnumber cardno ccnumber cvv cvc",
    "ssn": "ssn ssns socialsecurity socialsecuritynumber",
    "phone": "phone phones phonenumber phonenumbers phoneno telephone telephonenumber mobilenumber mobilephone "
    "cellphone",
    "api_key": "apikey apikeys accesskey",
    "token": "token accesstoken accesstokens refreshtoken refreshtokens authtoken apitoken apitokens idtoken "
    "sessiontoken authorization",
    "date_of_birth": "dateofbirth dob birthdate birthday",
    "bank_account": "bankaccount bankaccounts accountnumber",
    "iban": "iban ibans",
    "private_key": "privatekey privatekeys",
}
_KIND_OF = {name: kind for kind, names in _NAMES.items() for name in names.split()}
_FLAG = re.compile(r"is|has|use|uses|require|requires|show|num|max|min|total")
_NO_CREDENTIAL = re.compile(  # the word before "token" in cursors, counts and a language model's vocabulary
    r"next|prev|previous|page|paging|pagination|continuation|continue|cursor|sync|delta|skip|resume|resumption"
    r"|scroll|start|starting|progress|idempotency|per|first|last|stop|eos|bos|pad|unk|unexpected"
)
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_WORD = re.compile(r"[^\W\d_]+|\d+")
_SEGMENT = re.compile(r"([^\[\]*]*|\*)(?:\[\*?\])*")

Path = tuple[str, ...]


def _words(key: str) -> list[str]:
    return _WORD.findall(_HUMP.sub(" ", key).lower())


@lru_cache(_REMEMBERED)
def _joined(key: str) -> str:
    return "".join(_words(unescaped(key) or key))


def _path(setting: str, written: str) -> Path:
    """Arrays are looked through, and a path may start at any depth, so only the keys count."""
    found: list[str] = []
    for segment in written.strip().removeprefix("$.").replace("**", "*").split("."):
        match = _SEGMENT.fullmatch(segment.strip())
        if not match or not segment or (match[1] not in ("", "*") and not _words(match[1])):
            found = []
            break
        found.append("*" if match[1] == "*" else "".join(_words(match[1])))
    if not (path := ".".join(filter(None, found)).strip("*.")) or "**" in written.strip().lstrip("*"):
        raise ValueError(
            f"{written!r} in `{setting}` is not a key or a path. Write `salary`, `*.salary` or `items[*].salary`: "
            "keys joined by dots, with `*` for one whole key and `[*]` for every item."
        )
    return tuple(path.split("."))


class Keys:
    """A verdict is the kind to hide, `KEEP`, `BY_PATH`, or empty."""

    def __init__(self, rules: Mask, reveal: Collection[str]) -> None:
        self._reveal = reveal
        self._rules = [(_path("keep", each), KEEP) for each in rules.keep]
        self._rules += [(_path("keys", each), "custom") for each in rules.keys]
        self.by_key_alone = all(len(path) == 1 and verdict != KEEP for path, verdict in self._rules)
        self.depth = max((len(path) - 1 for path, _ in self._rules), default=0)
        self.names = sorted({*_KIND_OF, *(path[-1] for path, _ in self._rules)})
        self.verdicts: dict[str, str] = {}

    def verdict(self, key: str) -> str:
        if (verdict := self.verdicts.get(key := key[-LONGEST:])) is None:
            if len(self.verdicts) >= _REMEMBERED:
                self.verdicts.clear()
            by_path = any(len(path) > 1 and path[-1] == _joined(key) for path, _ in self._rules)
            verdict = self.verdicts[key] = BY_PATH if by_path else self.under([], key)
        return verdict

    def under(self, ancestors: list[str], key: str) -> str:
        words = _words(unescaped(key := key[-LONGEST:]) or key)
        endings = ["".join(words[start:]) for start in range(len(words))]
        here = [*(_joined(each[-LONGEST:]) for each in ancestors), "".join(words)]
        kind = "" if OPENING in key else _built_in(words)  # a masked key ends in the name of a kind
        for path, verdict in self._rules:
            whole = len(path) <= len(here) and all(
                wanted in ("*", name) for wanted, name in zip(path, here[-len(path) :], strict=True)
            )
            if whole and verdict == KEEP:
                return KEEP
            if whole or (verdict != KEEP and len(path) == 1 and path[0] in endings):
                kind = kind or verdict
        return "" if kind in self._reveal else kind


def _built_in(words: list[str]) -> str:
    if words and words[-1].isdigit():
        words = words[:-1]
    if not words or (len(words) > 1 and _FLAG.fullmatch(words[0])):
        return ""
    for start in range(len(words)):
        if kind := _KIND_OF.get(name := "".join(words[start:])):
            return "" if name == "token" and start and _NO_CREDENTIAL.fullmatch(words[start - 1]) else kind
    return "password" if words[-1].endswith("password") else ""
