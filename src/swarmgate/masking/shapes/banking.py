"""Payment cards and IBANs, which are known by an issuer's or a country's format and a checksum."""

import re
import string
from collections.abc import Iterator
from functools import cache

from stdnum import ean, numdb

from swarmgate.masking.shapes.series import passing_by_chance
from swarmgate.masking.shapes.shape import Shape, Span

_SEPARATOR = r"[ \u00a0-]"
_HINTED_SEPARATOR = r"(?:[ -]|\xc2\xa0)"
_WITHOUT_SEPARATORS = str.maketrans("", "", " \u00a0-")

# Cards. One number in ten passes the Luhn check, so the fewer digits an issuer fixes, the more context is needed.

_NUMBER = re.compile(
    r"\d(?<![\w+].)(?<!\d[.-].)(?<!\w-.)\d{3}"
    rf"(?:\d{{8,15}}+|({_SEPARATOR})\d{{3,6}}+(?:\1\d{{3,6}}+){{1,3}}(?:\1\d\d?+)?)(?!\w|[.-]\d)",
    re.ASCII,
)
_GROUPINGS = frozenset(
    tuple(map(int, sizes))
    for sizes in ("444", "4441", "4333", "445", "464", "4442", "465", "456", "4443", "4444", "44443")
)
_MAESTRO = r"(?:50(?:18|20|38)|5893|6304|6390|6759|676[1-3]|0604)"
_CERTAIN = re.compile(
    r"4\d{15}(?:\d{3})?"  # Visa
    r"|(?:5[1-5]\d\d|220[0-5]|222[1-9]|22[3-9]\d|2[3-6]\d\d|27[01]\d|2720)\d{12}"  # Mastercard, Mir and Borica
    r"|3[47]\d{13}"  # American Express
    r"|3(?:0[0-5]|[689]\d)\d{11}(?:\d\d)?"  # Diners Club
    r"|(?:352[89]|35[3-8]\d|6011|64[4-9]\d|6[25]\d\d)\d{12}"  # JCB, Discover and UnionPay
    r"|62\d{17}"  # UnionPay's debit cards
    r"|(?:1800|2131|2149|2014(?!0[1-9]|1[0-2]))\d{11}"  # Older JCB, and enRoute unless it reads as a date
    rf"|{_MAESTRO}\d{{12}}"
)
# These lengths are rare for a card and common for an account or a 64-bit id. They count in a sentence or in groups.
_LIKELY = re.compile(rf"4\d{{12}}|{_MAESTRO}\d{{8,15}}|(?:35\d\d|6011|6[45]\d\d)\d{{15}}")
# The other ranges of Maestro and of national schemes, and UATP, count near a word such as `card`.
# A time in milliseconds is in none of them.
_POSSIBLE = re.compile(r"[3-6]\d{11,18}|(?:2[2-7]|8[12])\d{14,17}|1\d{14}|2014\d{11}|0604\d{8,15}")
_CARD_WORD = re.compile(
    r"(?<![a-z])(?:(?:credit|debit)?cards?|cc|pan|visa|maestro|mastercard|amex|jcb|diners|uatp|unionpay|rupay"
    r"|cvv|cvc|tarjeta|carte|cartão|(?:kredit)?karte)(?![a-z])"
)
# In a text with one of these words anywhere, numbers that fail the checksum may be cards that were mistyped.
_ABOUT_CARDS = re.compile(rf"{_CARD_WORD.pattern}|card|ccn|payment|expir|declined")
_ID_KEY = re.compile(r"""(?:(?:\b|_)(?:id|ID)|Id)["']?\s*[:=]\s*["']?\Z""")
_OTHER_NUMBER = re.compile(
    r"(?<![a-z])(?:id|order|invoice|tracking|ticket|serial|sku|ean|ean-?13|gtin|upc|isbn|imei|barcode|timestamp|seed|rng)s?"
    r"""(?:[ _-]?(?:number|no\.?))?["']?[ :=#/(]{1,3}["']?\Z"""
)
# These say what a number is only as its key or as the folder before it. In a sentence they could stand before a card.
_MEASURE_OR_PATH = re.compile(
    r"(?:(?:[\"'_.\n]|\A|(?<![A-Za-z]) |(?=[a-z]++=)\b|(?<=[a-z])(?=[A-Z]))"
    r"(?i:size|bytes|offset|inode|ino|hash|hashcode|checksum|crc|crc64|fingerprint|nonce|ts|[acm]?time|nanos|ns|micros"
    r"|ticks|cycles|duration|elapsed|uptime|count|counter|seq|sequence|version|revision|cursor|snowflake|ids|trace|span)"
    r"""["']?(?:: ?|=)\[?["']?"""
    r"|/(?:status|statuses|posts|messages|channels|users|photos|videos|items|jobs|runs|traces|tmp)/"
    r"|[=:,(\[] ?-)\Z"  # A hash may be negative, and a card may not.
)
_UNIT = re.compile(r" ?(?:bytes|ns|nanoseconds|cycles|ticks|wei)\b")
_WORD_BEFORE = re.compile(r"[a-z][:,]? \(?\Z")
_WORD_AFTER = re.compile(r",? [a-z]")
_DOUBLED = str.maketrans("0123456789", "0246813579")


def _passes_luhn(digits: str) -> bool:
    return sum(map(int, digits[::-2] + digits[-2::-2].translate(_DOUBLED))) % 10 == 0


def _is_card(text: str, start: int, end: int, digits: str) -> bool:
    is_certain = _CERTAIN.fullmatch(digits)
    if not is_certain and not _POSSIBLE.fullmatch(digits):
        return False
    if not _passes_luhn(digits):
        return False
    if text.startswith("*", end) and text[end + 1 : end + 2].isalpha():  # It is a coefficient in a formula.
        return False
    if _ID_KEY.search(text, max(start - 12, 0), start):
        return False
    is_grouped = end - start > len(digits)
    if is_certain and is_grouped:
        return True
    before = text[max(start - 60, 0) : start].lower()
    is_named = _CARD_WORD.search(before) or _CARD_WORD.search(text[end : end + 30].lower())
    if _OTHER_NUMBER.search(before[-28:]):
        return bool(is_certain and is_named)
    if not is_named and (_UNIT.match(text, end) or _MEASURE_OR_PATH.search(text, max(start - 20, 0), start)):
        return False
    if is_certain or is_named:
        return True
    # The barcodes of German and Japanese goods have 13 digits and start with 4, as old Visa numbers do.
    if not _LIKELY.fullmatch(digits) or (len(digits) == 13 and ean.calc_check_digit(digits[:12]) == digits[12]):
        return False
    return bool(is_grouped or _WORD_BEFORE.search(before[-4:]) or _WORD_AFTER.match(text, end))


def _card_end(text: str, number: re.Match[str]) -> int | None:
    """Where the card ends that starts this number. The last groups may be something else, such as an expiry date."""
    start = number.start()
    if not number[1]:
        return number.end() if _is_card(text, start, number.end(), number[0]) else None
    groups = number[0].split(number[1])
    while groups:
        digits = "".join(groups)
        end = start + len(digits) + len(groups) - 1
        if tuple(map(len, groups)) in _GROUPINGS and _is_card(text, start, end, digits):
            return end
        if len(groups.pop()) >= 4 and len(digits) <= 16:  # A number that fails its check has no card inside it.
            break
    return None


def _cards(text: str) -> Iterator[Span]:
    at = 0
    by_chance: set[int] | None = None  # It is worked out only for a text that seems to hold a card.
    while number := _NUMBER.search(text, at):
        start, at = number.span()
        if end := _card_end(text, number):
            if by_chance is None:
                by_chance = set() if _ABOUT_CARDS.search(text.lower()) else passing_by_chance(text, _passes_luhn)
            if start not in by_chance:
                yield start, end
            at = end
        elif number[1] and not text[max(start - 2, 0) : start][:1].isdigit():
            at = start + 4  # The first group may be something else, such as a year.


CARD = Shape(
    "credit_card",
    r"(?:\A\.?|[^\w.]|\D\.)"
    rf"(?:(?:[02-68]\d{{11}}\d*|1\d{{14}})(?:\W|\z)|\d{{4}}{_HINTED_SEPARATOR}\d{{3,6}}{_HINTED_SEPARATOR}\d{{3}})",
    _cards,
)

# IBANs. The country gives the length and the format, so most look-alikes are dropped before any arithmetic.

_CHECK_DIGITS = re.compile(r"\d(?<=[A-Za-z]{2}\d)(?<![A-Za-z0-9]...)\d", re.ASCII)
_CHARACTERS = {"n": "[0-9]", "a": "[A-Za-z]", "c": "[A-Za-z0-9]"}
_AS_DIGITS = _WITHOUT_SEPARATORS | {ord(letter): str(int(letter, 36)) for letter in string.ascii_letters}


@cache
def _account_format(country: str) -> re.Pattern[str] | None:
    """What follows the check digits. The registry writes it like `4!a14!n`, for 4 letters and then 14 digits."""
    fields = re.findall(r"(\d+)!([nac])", numdb.get("iban").info(country)[0][1].get("bban", ""))
    pattern = "".join(f"(?:{_SEPARATOR}?+{_CHARACTERS[kind]}){{{count}}}+" for count, kind in fields)
    return re.compile(pattern + "(?![A-Za-z0-9])") if fields else None


def _ibans(text: str) -> Iterator[Span]:
    done = 0
    for check in _CHECK_DIGITS.finditer(text):
        start, at = check.start() - 2, check.end()
        pattern = _account_format(text[start : start + 2].upper())
        account = pattern.match(text, at) if pattern and start >= done else None
        if account and int((account[0] + text[start:at]).translate(_AS_DIGITS)) % 97 == 1:
            done = account.end()
            yield start, done


# Hashes and base64 would match a plainer hint. An account starts with eight digits, or else has one case throughout,
# and no country whose code could be hexadecimal has letters at its start.
IBAN = Shape(
    "iban",
    rf"(?:\A|[^A-Za-z0-9])(?:[A-Za-z]{{2}}\d\d(?:{_HINTED_SEPARATOR}?\d){{8}}"
    rf"|[A-Z]{{2}}\d\d(?:{_HINTED_SEPARATOR}?[A-Z0-9]){{11}}"
    rf"|(?:[g-z][a-z]|[a-f][g-z])\d\d(?:{_HINTED_SEPARATOR}?[a-z0-9]){{11}})",
    _ibans,
)
