"""Seeded tables of made-up records, with private and harmless columns."""

import string
import uuid
from dataclasses import dataclass
from datetime import date

from stdnum import luhn

_ALPHANUMERIC = string.ascii_letters + string.digits
_WORDS = ("sunshine", "dragon", "monkey", "letmein", "football", "orchid", "trombone", "harbour", "Welcome", "Winter")
_PEOPLE = ("Robin Vale", "Sam Lee", "Zoë Müller", "José Núñez", "Pat O'Neil", "Lee, Dana", "Åsa Öberg", "李明", "Kim")
_NOTES = ("Leave at the door", 'Said "call later", twice', "R&D <west>", "50% off; renewal", "n/a", "Forgot password")


def _fill(chance, pattern):
    """In a pattern, # is a digit, N is a digit from 2 to 8, and ? is a letter or a digit."""
    choices = {"#": string.digits, "N": "2345678", "?": _ALPHANUMERIC}
    return "".join(chance.choice(choices.get(each, each)) for each in pattern)


def _patterned(*patterns):
    return lambda chance: _fill(chance, chance.choice(patterns))


def _one_of(*values):
    return lambda chance: chance.choice(values)


def _email(chance):
    user = chance.choice(("robin", "sam.lee", "d_ana+shop", "kim-j", "zoë.m"))
    return f"{user}{chance.randrange(100)}@{chance.choice(('example.com', 'mail.example.org', 'example.co.uk'))}"


def _password(chance):
    one, two, digits = chance.choice(_WORDS), chance.choice(_WORDS), _fill(chance, "N#")
    plain = (one, one + digits, _fill(chance, "N#####"), _fill(chance, "????????????"), f"{one}ä{two}ß{digits}")
    symbols = (f"${one}{digits}", f"{one}{digits}!", f"#{one}*{digits}", f"{one}@{digits}%", f"{one}&{two}<{digits}")
    separators = (f"{one} {two} {digits}", f"{one},{two}", f"{one};{two}={digits}", f"{one}:{digits}/{two}")
    quotes = (f"{one}'s{digits}", f'{one}"{two}', f"{one}\\{digits}")
    return chance.choice(plain + symbols + separators + quotes)


def _date_of_birth(chance):
    day = date(chance.randint(1940, 1999), chance.randint(1, 12), chance.randint(1, 27))
    return chance.choice((day, day, day.isoformat(), f"{day:%m/%d/%Y}", f"{day.day} {day:%B %Y}"))


def _card(chance):
    digits = _patterned("4##############", "51#############", "37############")(chance)
    digits += luhn.calc_check_digit(digits)
    return chance.choice(("", " ", "-")).join(digits[start : start + 4] for start in range(0, len(digits), 4))


def _account_number(chance):
    digits = _patterned("N#######", "N#########")(chance)
    return chance.choice((digits, int(digits)))


# Each column has the names that it goes by, and a function that makes a value.
PRIVATE = (
    (("email", "email address", "contact email"), _email),
    (
        ("phone", "phone number", "mobile number", "telephone", "home phone"),
        _patterned("N##-555-01##", "(N##) 555-01##", "N##.555.01##", "N##55501##", "020 7946 0###", "01 99 00 ## ##"),
    ),
    (("password", "password", "user password", "passwd", "passphrase"), _password),
    (("api key", "api key", "access key", "client secret", "access token"), _patterned("k" + "?" * 23, "ak_????#????")),
    (("date of birth", "dob", "birth date", "birthday"), _date_of_birth),
    (("ssn", "social security number"), _patterned("1##-N#-N###", "1##N#N###")),
    (("card number", "credit card", "credit card number"), _card),
    (("account number", "bank account", "bank account number"), _account_number),
    (("passport", "passport number", "passport no"), _patterned("N########", "XN#######", "CN#X##T##")),
)
HARMLESS = (
    (("id", "user id", "customer id"), lambda chance: chance.randint(1, 99_999)),
    (("name", "full name", "display name"), _one_of(*_PEOPLE)),
    (("city", "office"), _one_of("Oslo", "São Paulo", "New York", "Zürich", "東京")),
    (("plan", "status", "role"), _one_of("gold", "free", "on hold", "admin")),
    (("created at", "last login", "password changed at"), lambda chance: date(2024, chance.randint(1, 12), 15)),
    (("updated", "timestamp"), _patterned("2025-0N-1#T1#:3#:0#Z", "2025-0N-1# 0#:1#:2#")),
    (("amount", "balance", "score"), lambda chance: chance.randint(-5000, 900_000) / 100),
    (("active", "email verified", "has password"), _one_of(True, False)),
    (("note", "comment", "description"), _one_of(*_NOTES)),
    (("url", "homepage"), _patterned("https://example.com/p/####", "https://example.org/?page=#&sort=name")),
    (("sku", "order number", "invoice"), _patterned("SKU-####", "N########", "N##-N##-####")),
    (("uuid", "request id"), lambda chance: str(uuid.UUID(int=chance.getrandbits(128), version=4))),
    (("max tokens", "token count", "quantity"), lambda chance: chance.randint(0, 8192)),
    (("version", "build"), _patterned("N.#.#", "vN.#.#-rc.#")),
)
_SPELLINGS = (
    lambda name: name.replace(" ", "_"),
    lambda name: name.replace(" ", "_").upper(),
    lambda name: name[0] + name.title().replace(" ", "")[1:],
    lambda name: name.title().replace(" ", ""),
    str.title,
    str.capitalize,
    lambda name: name.replace(" ", "-"),
)
# Every formatter quotes and escapes a character and its replacement alike.
_REPLACEMENTS = {"$": "_", "#": "%", "%": "#", "!": "*", "(": ")", "9": "8", "z": "y", "Z": "Y"}


@dataclass
class Table:
    """`twin_rows` differs from `rows` in just the first and the last character of each private value.

    A formatter lays both out alike, so the places where its two texts differ mark the private values exactly,
    however they are quoted, escaped or nested.
    """

    header: list
    rows: list
    twin_rows: list


def make_table(chance):
    private = chance.sample(PRIVATE, chance.randint(1, 5))
    columns = private + chance.sample(HARMLESS, chance.randint(2, 5))
    chance.shuffle(columns)
    spell = chance.choice(_SPELLINGS)
    table = Table([spell(chance.choice(names)) for names, _ in columns], [], [])
    for _ in range(chance.randint(1, 6)):
        row = [None if chance.random() < 0.06 else make(chance) for _, make in columns]
        table.rows.append(row)
        table.twin_rows.append(
            [_twin(cell) if each in private else cell for cell, each in zip(row, columns, strict=True)]
        )
    return table


def _twin(value):
    if value is None:
        return None
    if isinstance(value, date):
        return value.replace(year=value.year + 1000, day=value.day + (-1 if value.day % 10 == 9 else 1))
    first, *middle, last = str(value)
    first, last = (_REPLACEMENTS.get(each, chr(ord(each) + 1)) for each in (first, last))
    return type(value)("".join([first, *middle, last]))
