"""The names under which private values stand, such as `password`, `dateOfBirth` and `Telefonnummer`.

A name is compared by its words, so case, accents, separators and plurals do not matter. Its last words count:
`customerEmail` is an email address, and `email_verified` is not.
"""

import re
import unicodedata
from collections.abc import Iterator
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

LONGEST_NAME = 128  # Of a longer name, only the end is read.


class Form(Enum):
    """What a value must look like before it is hidden under a name."""

    ANY = auto()  # The name is a credential's full name, so any literal is hidden.
    SETTING = auto()  # It is a full name in an env file, but a constant in code may be something else.
    TOKEN = auto()  # The name has innocent meanings, so the value must look like a credential.
    RANDOM = auto()  # The name is usually innocent, so the value must look random.
    PIN = auto()
    EMAIL = auto()
    PHONE = auto()
    FULL_PHONE = auto()  # `mobile` and `cell` also name counts and positions.
    DATE = auto()
    CARD = auto()
    CARD_CODE = auto()
    NUMBER = auto()  # An account's or a document's number, which may hold letters.
    IBAN = auto()


class Name(NamedTuple):
    kind: str
    form: Form
    is_plural: bool = False


CREDENTIAL_KINDS = frozenset({"password", "secret", "api_key", "token", "private_key"})

# English comes first in each row, then Spanish, German, French and Portuguese.
_TABLE = {
    Name("password", Form.ANY): "password, passwd, pswd, passphrase, pass phrase, passcode, password hash, "
    "password confirmation, requirepass, masterauth, db pass, db pwd, db pw, user pass, user pwd, storepass, keypass, "
    "pgpass, sshpass, identified by, identified with, contraseña, clave de acceso, passwort, passwörter, kennwort, "
    "kennwörter, mot de passe, mdp, senha, palavra passe",
    Name("password", Form.SETTING): "pwd",
    Name("password", Form.TOKEN): "pass, pw, clave",
    Name("password", Form.PIN): "pin",
    Name("secret", Form.ANY): "secret, client secret, secret key, secret access key, secret string, secure string, "
    "signing key, encryption key, master key, shared key, preshared key, psk, hmac key, account key, credential, "
    "seed phrase, recovery phrase, recovery code, recovery key, backup code, client key data, secreto, clave secreta, "
    "credenciales, geheimnis, zugangsdaten, clé secrète, segredo, chave secreta, credenciais",
    Name("secret", Form.RANDOM): "key, auth, creds, salt, schlüssel, clé, chave",
    Name("api_key", Form.ANY): "api key, access key, subscription key, license key, licence key, auth key, "
    "consumer key, clave de api, api schlüssel, clé d api, chave de api",
    Name("token", Form.ANY): "access token, refresh token, auth token, api token, id token, session token, "
    "security token, bearer token, private token, secret token, oauth token, bot token, token de acceso, "
    "zugriffstoken, jeton d accès, token de acesso",
    Name("token", Form.TOKEN): "token, authorization, authorisation, bearer, jwt, pat, cookie, jsessionid, phpsessid, "
    "jeton",
    Name("private_key", Form.ANY): "private key, priv key, private key pem, clave privada, privater schlüssel, "
    "clé privée, chave privada",
    Name("email", Form.EMAIL): "email, e mail, email address, email addr, correo, correo electrónico, "
    "email adresse, courriel",
    Name("phone", Form.PHONE): "phone, phone number, phone no, telephone, telephone number, mobile number, cellphone, "
    "cell number, contact number, fax number, msisdn, teléfono, celular, celulares, telefon, telefonnummer, "
    "telefonnummern, handynummer, mobilnummer, rufnummer, téléphone, numéro de portable, telefone, telemóvel",
    Name("phone", Form.FULL_PHONE): "mobile, cell, tel, tél, fax, whatsapp, móvil, móviles, handy, portable",
    Name("date_of_birth", Form.DATE): "date of birth, dob, d o b, birth date, birthday, bday, born, born on, "
    "nacimiento, fecha nac, data nasc, né le, née le, geb datum, "
    "cumpleaños, geburtsdatum, geburtsdaten, geburtstag, geburtstage, geboren, naissance, nascimento",
    Name("credit_card", Form.CARD): "credit card, credit card number, debit card, card number, card no, cc number, "
    "cc num, pan, tarjeta, tarjeta de crédito, kreditkarte, kreditkarten, kartennummer, kartennummern, "
    "carte bancaire, carte de crédit, numéro de carte, cartão, cartão de crédito",
    Name("credit_card", Form.CARD_CODE): "cvv, cvc, card security code, card code, cc csc",
    Name("ssn", Form.NUMBER): "ssn, social security, social security number, national id, national insurance, "
    "national insurance number, seguridad social, seguro social, dni, sozialversicherungsnummer, "
    "sozialversicherungsnummern, sécurité sociale, segurança social, cpf",
    Name("bank_account", Form.NUMBER): "bank account, account number, account no, account num, acct no, acct number, "
    "número de cuenta, cuenta bancaria, kontonummer, kontonummern, bankkonto, numéro de compte, compte bancaire, "
    "número da conta, número de conta, conta bancária",
    Name("iban", Form.IBAN): "iban",
    Name("passport", Form.NUMBER): "passport, passport number, passport no, passport id, pasaporte, reisepass, "
    "passnummer, passnummern, reisepassnummer, passeport, passaporte",
    Name("driving_licence", Form.NUMBER): "driving licence, driving license, driver licence, driver license, "
    "driver s license, driver s licence, driver license id, dl number, licencia de conducir, permiso de conducir, "
    "carnet de conducir, führerschein, führerscheinnummer, permis de conduire, carteira de motorista, "
    "carta de condução, cnh",
}

PERSONAL_KINDS = frozenset(name.kind for name in _TABLE) - CREDENTIAL_KINDS

CONNECTIVES = frozenset({"of", "de", "da", "do", "d"})  # These may be left out, as in `fecha_nacimiento`.
# A name may end in some of these words and mean the same, as `phone_home` and Salesforce's `Phone__c` do.
_QUALIFIER = re.compile(
    r"\d+|[cev]|number|num|no|n|nr|db|nummer|value|string|str|text|raw|plain|plaintext|clear|base|b|hex|encoded|enc|encrypted"
    r"|hash|hashed|digest|confirm|confirmation|again|repeat|new|old|current|previou|primary|secondary|main|alt|other"
    r"|home|work|office|busines|personal|private|mobile|cell|formatted|national|international|list|input"
    r"|prod|production|staging|stage|dev|development|test|qa|live|sandbox|local|admin|root|ro|rw|backup"
)
# After one of these words, `token` or `key` is a cursor, an identifier or a piece of a language, and never secret.
_NO_CREDENTIAL = re.compile(
    r"next|prev|previou|page|paging|pagination|continuation|continue|cursor|sync|delta|skip|resume|resumption|scroll"
    r"|start|starting|end|progress|idempotency|idempotence|request|change|version|per|first|last|stop|eo|bo|pad|unk|sep"
    r"|cl|mask|special|unexpected|design|color|cancellation|public|pub|publishable|site|host|gpg|pgp|primary|foreign"
    r"|sort|partition|range|row|cache|object|file|s|project|issue|space|routing|dedup|deduplication|unique|group|lookup"
    r"|translation|lock|sequence|limit|input|output|message|storage|kms|ssh|verify|evaluated"
)
# With one of these words before it, a name is part of a message, a switch or an action, as in "invalid password".
_NOT_A_LABEL = re.compile(
    r"is|ha|use|require|show|hide|num|max|min|total|no|allow|enable|disable|ask|prompt|forgot|forgotten|change|reset"
    r"|list|describe|get|fetch|fetching|read|reading|load|loading|parse|validate|verify|check|delete|deleted|invalid|wrong|bad|weak"
    r"|existing|tl|missing|incorrect|unknown|expired|failed|cannot|unable|not|err|error|label|msg"
)
_ENDING = re.compile(
    r"(?:password|passwd|passwort|kennwort|secret|apikey|(?:auth|access)token|telefon|geburtsdatum|email|dateofbirth"
    r"|(?:(?<=mobile)|(?<=home)|(?<=work)|(?<=office)|(?<=business)|(?<=contact)|(?<=main))phone)$"
)
# These may also start a name. An English one then says little, as in `password_policy`, so its value must look random.
_LEADING = dict.fromkeys(
    ("contrasena", "senha", "motdepasse", "motpasse", "mdp", "telefono", "telefone", "celular", "correo", "courriel"),
    False,
) | dict.fromkeys(("password", "apikey", "secretkey", "accesstoken"), True)
# With one of these words after it, such a name is about the thing, and does not hold it.
_ABOUT_IT = re.compile(
    r"id|uid|arn|ref|name|url|uri|file|path|type|prefix|hint|salt|fingerprint|version|header|tipo|min\w*|max\w*"
    r"|oublie|olvidada|esquecida|in(?:corre|valid)\w*|expir\w*|requ\w*|obliga\w*|obriga\w*|politi\w*|long\w*|tamanho"
    r"|cambi\w*|alterad\w*|modifi\w*|est?|e|ne|no|nao|doit|debe|deve|ha|foi"
)
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_WORD = re.compile(r"[^\W\d_]+|\d+")
_ACCENT = re.compile(r"[\u0300-\u036f]")
_PLURAL = re.compile(r"(?<=ss)es$|(?<=\w[^s])s$")
_ASIDE = re.compile(r"(?<=\w) ?\([^()]*\)\W*$|(?: is generated)? for .*")  # "Phone (home)", "Password for admin"
_PACKAGE = re.compile(r"@[\w.-]+/|node_modules/")
_VARIABLE = re.compile(r"[A-Z][A-Z0-9_]*")


def words_of(name: str) -> list[str]:
    """The words of a name, in lower case and without accents."""
    if not name.isascii():
        name = _ACCENT.sub("", unicodedata.normalize("NFKD", name))
    return _WORD.findall(_HUMP.sub(" ", name).casefold())


def singular_words(name: str) -> list[str]:
    return [_PLURAL.sub("", word) for word in words_of(name)]


def phrases(credentials_only: bool) -> Iterator[str]:
    """Every name of the table, as it is written there."""
    for name, row in _TABLE.items():
        if name.kind in CREDENTIAL_KINDS or not credentials_only:
            yield from row.split(", ")


def _spellings(phrase: str) -> Iterator[str]:
    for written in (phrase, phrase.replace("ü", "ue").replace("ö", "oe")):
        words = singular_words(written)
        yield from singular_words(written.replace(" ", ""))
        yield "".join(words)
        yield "".join(word for word in words if word not in CONNECTIVES or phrase == "d o b")


_NAMES = {each: name for name, row in _TABLE.items() for phrase in row.split(", ") for each in _spellings(phrase)}


def exact_name(written: str) -> Name | None:
    """The name of the table that is written here with no other word beside it."""
    return _NAMES.get("".join(singular_words(written)))


@lru_cache(4096)
def name_of(written: str) -> Name | None:
    """What a name says of its value, or None if it says nothing private."""
    if _PACKAGE.search(written):
        return None
    label = _ASIDE.sub("", written[-LONGEST_NAME:]).replace("#", " number")
    words = singular_words(label)
    return _by_last_words(words, label) or _by_first_words(words)


def _by_last_words(words: list[str], label: str) -> Name | None:
    for end in range(len(words), max(len(words) - 4, 0), -1):
        for start in range(max(end - 5, 0), end):
            if name := _NAMES.get("".join(words[start:end])):
                is_plural = words_of(label)[end - 1] != words[end - 1]
                return _in_context(name._replace(is_plural=is_plural), words[:start], words[start:end], label)
        if ending := _ENDING.search(words[end - 1]):  # Words may be run together, as in PGPASSWORD.
            return _in_context(_NAMES[ending[0]], words[:end], [ending[0]], label)
        if not _QUALIFIER.fullmatch(words[end - 1]):
            break
    return None


def _by_first_words(words: list[str]) -> Name | None:
    """Spanish, French and Portuguese put the noun first, as in `senha_do_banco`, and some settings do so in English."""
    for end in range(min(len(words) - 1, 3), 0, -1):
        if (noun := "".join(words[:end])) in _LEADING and len(words) - end <= 3:
            if any(map(_ABOUT_IT.fullmatch, words[end:])):
                return None
            return _NAMES[noun]._replace(form=Form.RANDOM) if _LEADING[noun] else _NAMES[noun]
    return None


def _in_context(name: Name, before: list[str], own: list[str], written: str) -> Name | None:
    """The words before a credential's name can make it more certain, less certain, or no credential at all."""
    if name.kind not in CREDENTIAL_KINDS:
        return name
    previous = next((word for word in reversed(before) if not word.isdigit()), "")
    if own in (["token"], ["key"]) and _NO_CREDENTIAL.fullmatch(previous):
        return None
    if own == ["token"] and before[-2:] == ["public", "key"]:  # This is the hash of a .NET assembly's public key.
        return None
    if written in ("ClientToken", "clientToken", "accesskey"):  # These are AWS's idempotency key and HTML's shortcut.
        return None
    if own == ["pat"] and not (written.isupper() or "_" in written):
        return None
    if name.form is Form.ANY:
        is_about_one = own == ["secret"] and " " in written.strip()  # As in "Created secret: db-login".
        if is_about_one or any(map(_NOT_A_LABEL.fullmatch, before[-3:])):
            return name._replace(form=Form.TOKEN)
    elif own == ["pass"] and before and " " not in written:
        return name._replace(form=Form.SETTING)
    elif _VARIABLE.fullmatch(written) and not name.is_plural and not any(map(_NOT_A_LABEL.fullmatch, before)):
        if own == ["token"]:
            return name._replace(form=Form.SETTING)
        if own == ["key"] and before:
            return name._replace(form=Form.TOKEN)
    return name


def kind_of(name: str) -> str:
    """The kind of data that a name such as `dateOfBirth` stands for, or an empty string."""
    found = name_of(name)
    return found.kind if found else ""
