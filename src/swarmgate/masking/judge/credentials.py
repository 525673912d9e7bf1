"""The judge's rules for credentials, which can look like anything. So the name and the place decide most."""

import re

from swarmgate.masking.entries import Entries
from swarmgate.masking.judge import values
from swarmgate.masking.names import Form, Name, exact_name, kind_of, name_of, singular_words
from swarmgate.masking.readers.text import NamedValue, Place, Span

FIRST_WORD = re.compile(r"[^\s(]++\([^\s()]*+\)(?=[.,;:]?(?:\s|\Z))|\S*[^\s.,;:)]|\S+")
_IDENTIFIER = re.compile(r"[A-Za-z_$][^-]*+")
_WORDS = re.compile(r"(?:V\d)?[A-Za-z][A-Za-z _.:/-]{0,127}+")
_INTERPOLATED = re.compile(r"(?:\$[A-Za-z_]++[:@/ ]?)++")
_FORMAT_FIELD = re.compile(r"\$?\{[A-Za-z_][A-Za-z_.]*+\}")
_WORDS_AND_SYNTAX = re.compile(r"""[A-Za-z_ =:,;()'"-]*+""")
_JOINED_WORDS = re.compile(r"[A-Za-z]++(?:[/-][A-Za-z]++)++")
_CLASS_NAME = re.compile(r"[A-Z][a-z]{2,}[A-Z][a-z]{2,}\Z")
_CAPTION = re.compile(r"[A-Z][^\W\d_]*+(?:[ -][^\W\d_]++){0,3}+")
_CAPTIONED = re.compile(rf"""\b([a-z]\w{{0,63}}+)["']?[ ]?[:=][ ]?["']?({_CAPTION.pattern})(?![^"'\r\n])""")
_NEAR = 256  # A value's neighbours stand within this many characters of it.


def span_to_hide(found: NamedValue, name: Name, is_inherited: bool) -> Span | None:
    """The part of the value that is a credential: all of it, or its first word where a sentence goes on."""
    value, place, whole = found.value, found.place, (0, len(found.value))
    is_held = is_inherited or found.is_item
    if is_held and place in (Place.CODE, Place.NEARBY) and not (name.form is Form.ANY and found.is_delimited):
        return None
    if is_inherited and name.form is not Form.ANY:  # A `token` that is an object is seldom a credential.
        name = name._replace(form=Form.RANDOM)
    if name.form is Form.RANDOM and found.is_delimited:  # `key` is by far the commonest name, so it goes first.
        return whole if values.looks_random(value) and (value.isalnum() or not values.is_reference(value)) else None
    scheme = values.SCHEME.match(value) if name.kind != "password" else None
    start = scheme.end() if scheme else 0
    if _is_no_value(value[start:], may_be_count=name.is_plural and not is_held):
        return None
    if value in ("value", "VALUE") and found.names[-1].rpartition(" ")[2] == "KEY":  # This is a usage line's pair.
        return None
    if found.is_delimited and place is not Place.NEARBY:
        return whole if _hides_field(found, name, is_held, start) else None
    word = FIRST_WORD.match(value, start)
    if not word or values.is_call(value) or (not word[0].isalpha() and values.is_reference(word[0])):
        return None
    if place is Place.DATA and not _reads_as_prose(found):
        return whole if _hides_field(found, name, is_held, start) else None
    is_alone = word.end() == len(value) or value[word.end()] in ".,;"
    bare = word[0].removesuffix("`")  # The label and its value may be quoted together in a sentence.
    if _is_no_value(bare) or values.is_call(word[0]) or not _hides_word(word[0], name, place, is_alone):
        return None
    return whole if found.is_delimited else (0, word.end())


def is_cleared_by_neighbours(found: NamedValue, name: Name, text: str, entries: Entries) -> bool:
    """Whether the members around a value show that it is no credential, although it would be one by itself.

    A `key` whose object also has a `value` names an entry of a store. And `"password": "Password"` is a weak password
    among other data, but a caption in a file of translations, where its neighbours also spell their own names.
    """
    own = found.names[-1]
    if name.form is Form.RANDOM:
        return own.lower() == "key" and entries.has_key_at(found.start)
    if not _is_bare_name(found.value, name.kind):
        return False
    neighbours = _CAPTIONED.findall(text, max(found.start - _NEAR, 0), found.end + _NEAR)
    return any(key != own and _is_caption_of(key, value) for key, value in neighbours)


def _is_bare_name(value: str, kind: str) -> bool:
    """Whether a value is just a name of this kind with a capital, as `Password` is and `MySecretPassword` is not."""
    is_words = len(value) <= 64 and _CAPTION.fullmatch(value) is not None
    return is_words and (name := exact_name(value)) is not None and name.kind == kind


def _is_caption_of(key: str, value: str) -> bool:
    """Whether a value says what its key says, in the same words or in another language."""
    return singular_words(key) == singular_words(value) or kind_of(key) == kind_of(value) != ""


def _is_no_value(value: str, may_be_count: bool = False) -> bool:
    is_count_or_flag = value.isdigit() and len(value) <= (6 if may_be_count else 1)
    return is_count_or_flag or values.is_nothing(value) or values.is_reference(value)


def _reads_as_prose(found: NamedValue) -> bool:
    """A line such as `Password: ask at the desk` has the form of data, but holds a sentence."""
    value, label = found.value, found.names[-1]
    if " " not in value:
        return values.is_message(value) and (value.isupper() or not label.islower())
    if values.is_message(value) or " (" in value:
        return True
    is_written_out = value[0].isupper() or value[-1] == "." or " " in label or label.istitle()
    return values.is_sentence(value) and (is_written_out or _mentions_its_name(found))


def _mentions_its_name(found: NamedValue) -> bool:
    return not set(singular_words(found.value[:300])).isdisjoint(singular_words(found.names[-1])[-1:])


def _hides_field(found: NamedValue, name: Name, is_held: bool, start: int) -> bool:
    """Whether a value whose end is known is a credential. It starts at `start`, after a scheme such as `Bearer`."""
    value, in_code = found.value[start:], found.place is Place.CODE
    if name.form is Form.RANDOM:
        return values.looks_random(value)
    if name.form is Form.SETTING and not in_code:
        is_count = value.isdigit() and name.kind == "token" and len(value) < 12
        return not (is_count or values.is_path(value))
    if name.form is not Form.ANY:
        return values.looks_like_credential(value, name.kind) or (start > 0 and not values.is_message(value))
    if name.kind != "password" and (values.is_path(value) or (values.is_url(value) and not found.is_delimited)):
        return False
    if _is_caption(found):
        return False
    if is_held and in_code:
        return values.looks_like_credential(value, name.kind) and (name.is_plural or values.looks_random(value))
    if is_held:  # A list may hold the names of secrets, as in a Compose file.
        is_text = values.is_sentence(value) and value.count(" ") > 3
        return not (is_text or (_WORDS.fullmatch(value) and name_of(value)))
    if not in_code:
        return True
    label = found.names[-1]
    if name.kind != "password" and _names_a_header_or_type(value, label):
        return False
    return not (_spells_its_name(value, label) or _is_template(value, label))


def _is_template(value: str, label: str) -> bool:
    """Whether a literal in code holds only variables, or variables and its own name, as `"SECRET {secret}"` does."""
    if _INTERPOLATED.fullmatch(value):
        return True
    if len(value) > 128 or " " not in value:
        return False
    rest, fields = _FORMAT_FIELD.subn(" ", value)
    is_plain = _WORDS_AND_SYNTAX.fullmatch(rest) is not None
    return fields > 0 and is_plain and set(singular_words(rest)) <= set(singular_words(label))


def _names_a_header_or_type(value: str, label: str) -> bool:
    """Whether a constant repeats the words of what it names, as `HEADER_VENDOR_API_KEY = "x-vendor-key"` does."""
    if len(value) > 128 or not _JOINED_WORDS.fullmatch(value):
        return False
    own, words = set(singular_words(label)), singular_words(value)
    others = [word for word in words if word not in own]
    is_named_so = "header" in own or "type" in own
    return is_named_so and len(words) - len(others) >= 2 and len("".join(others)) <= 6


def _is_caption(found: NamedValue) -> bool:
    """Whether this is a form's label, its hint or its error, as in `"password": "Must have 8 characters"`."""
    value = found.value
    words = value[:300].split(" ")
    if len(own := singular_words(found.names[-1])) > 1 and singular_words(value[:128]) == own:
        return True
    if len(words) < 2 or not found.is_delimited or "\n" in value.strip():
        return False
    if not all(map(values.is_plain_word, words[:2])):
        return False
    if found.place is Place.CODE and (_mentions_its_name(found) or (values.is_sentence(value) and len(words) > 5)):
        return True
    return values.is_complaint(value) or (values.is_sentence(value) and _mentions_its_name(found))


def _spells_its_name(value: str, label: str) -> bool:
    """Whether a literal in code is a field's name or a type's, as in `CLIENT_SECRET = "client_secret"`."""
    if not _WORDS.fullmatch(value) or not (own := singular_words(label)):
        return False
    if "_" in value and value.rpartition("/")[2].isupper():
        return name_of(value) is not None  # This is the name of an environment variable.
    words = singular_words(value)
    if len(words) == 1:  # In `password="password"` it is a weak password, and in `PASSWORD = "password"` a constant.
        return own == words and label != value
    return own[-len(words) :] == words or (own[-1] in words and ("." in value or value.isalnum() or value.istitle()))


def _hides_word(word: str, name: Name, place: Place, is_alone: bool) -> bool:
    """Whether the first word after a label is a credential, where it may also be a variable or start a sentence."""
    if place is Place.CODE and _IDENTIFIER.fullmatch(word):
        return word.isalnum() and values.looks_random(word) and not _CLASS_NAME.search(word)
    if name.form is Form.RANDOM or (place is Place.NEARBY and name.form is not Form.ANY):
        return values.looks_random(word)
    if place is Place.CODE and word.isdigit():
        return name.kind == "password" and len(word) > 3
    if place is Place.CODE and (not word[0].isalnum() or "(" in word):
        return False
    if place in (Place.CODE, Place.NEARBY) or name.form is not Form.ANY:
        return values.looks_like_credential(word, name.kind)
    if not values.is_plain_word(word):
        return name.kind == "password" or not (values.is_path(word) or values.is_url(word))
    return is_alone and not (values.is_message(word) or values.is_sentence(word))
