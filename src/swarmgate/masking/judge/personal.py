"""The judge's rule for personal data: a phone number has digits, and a date of birth is a date."""

import re

from swarmgate.masking.judge import values
from swarmgate.masking.markers import OPENING
from swarmgate.masking.names import Form
from swarmgate.masking.readers.text import NamedValue, Place, Span

_LONGEST = 128  # A longer value, such as the body under `email`, is left to the shapes.
_MOST_OTHER_LETTERS = 16  # A field may hold a remark beside its value, as in "555 0143 (evenings)".
_ALREADY_MASKED = ("**", "••", "xxx", "XXX")
_DATE_OR_MEASURE = re.compile(r"\d{4}-\d\d-\d\d|\d{1,3}\.\d{3,}")

_MONTH = r"[^\W\d_]{3,10}+\.?"
_DAY = r"\d\d?(?:st|nd|rd|th|er|\.)?"
_DATE = rf"""
    (?:datetime\.)?(?:date|datetime|Timestamp|Date|ISODate)\(['"]?\d[^)\n]{{4,70}}\)++
    | (?: \d{{4}}([-/.])[ ]?\d\d?\1[ ]?\d\d? | \d\d?([-/.])[ ]?\d\d?\2[ ]?\d{{2,4}} | \d{{4}}年\d\d?月\d\d?日
        | (?:{_MONTH},?[ ])?? (?:{_DAY}[ /-]?(?:de[ ]|of[ ])?{_MONTH} | {_MONTH}[ ]{_DAY}) ,?[ /-]?(?:de[ ])?\d{{2,4}}
      ) (?:[T ]\d\d?:\d\d(?::\d\d(?:\.\d++)?)?(?:[ ]?[AP]M)?(?:Z|[ ]?[+-]\d\d(?::?\d\d)?)?)?
    | -?\d{{6,13}}+(?:\.0)?                                                          # 19800203, or seconds since 1970
    | (?:--)?\d\d[-/]\d\d | (?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*+[ ]\d\d?(?:st|nd|rd|th)?
"""
_EXTENSION = r"(?:,? ?(?i:x|ext\.?|#) ?\d{1,6})?"
PATTERNS = {
    Form.EMAIL: re.compile(r"""[^\s@"\\<>(),;:]{1,128}+@[\w.-]++"""),
    Form.PHONE: re.compile(rf"(?:\+ ?|%2B)?\(?\d(?:[ \xa0.()/\u2013+-]{{0,3}}+\d){{4,17}}+{_EXTENSION}"),
    Form.FULL_PHONE: re.compile(rf"(?:\+ ?|%2B)?\(?\d(?:[ \xa0.()/\u2013-]{{0,3}}+\d){{7,14}}+{_EXTENSION}"),
    Form.DATE: re.compile(_DATE, re.VERBOSE),
    Form.CARD: re.compile(r"\d(?:[ .-]?\d){11,18}+"),
    Form.CARD_CODE: re.compile(r"\d{3,4}+"),
    Form.PIN: re.compile(r"\d{4,8}+"),  # A PIN is a credential, but it is known in the same way.
    Form.NUMBER: re.compile(
        r"(?=(?:[A-Za-z ./-]{0,9}+\d){4}|[A-Z]{5,9}\d{3})(?:[A-Z]{1,9}[ -]?)?[A-Za-z]{0,9}\d[A-Za-z0-9]*+"
        r"(?:[ ./-](?:[A-Z]*+\d[A-Z0-9]*+|[A-Z]\b)){0,8}+"
    ),
    Form.IBAN: re.compile(r"[A-Za-z]{2}\d\d(?:[ -]?[A-Z0-9]{1,4}+|[a-z]{4}\d){2,9}+"),
}
# People type more into a field than a search of running text could safely look for.
_AS_TYPED = {
    Form.PHONE: re.compile(r"(?!\d{4}-\d\d-\d\d|\d+\.\d+$)[+(]?\d[\d ().-]{2,}+(?:[A-Z][A-Z\d-]{3,9}+)?"),
    Form.EMAIL: re.compile(r"\S++ ?[ (\[]at[ )\]] ?\S+(?:\.\w++| ?[ (\[]dot[ )\]] ?\S++)++"),
}
# This is what is left of a value when the text ends in the middle of it.
_CUT_SHORT = {
    **dict.fromkeys((Form.PHONE, Form.CARD, Form.NUMBER), re.compile(r"[+(]?\d[\d ().-]{4,}+")),
    Form.EMAIL: re.compile(r"(?=.*[\d+@])[\w.+@-]{6,}+"),
    Form.DATE: re.compile(r"(?:datetime\.date\()?\d[\w/., -]{4,16}+"),
}


def span_to_hide(found: NamedValue, form: Form, is_inherited: bool, ends_the_text: bool) -> Span | None:
    """The part of the value that is personal data of this form."""
    value, pattern, whole = found.value, PATTERNS[form], (0, len(found.value))
    is_field = found.is_delimited or found.is_bare_json
    if (is_field and len(value) > _LONGEST) or OPENING in value[:16] or value.startswith(_ALREADY_MASKED):
        return None
    if form is Form.DATE and (is_inherited or found.is_item) and value.isdigit():  # This is its day, month or year.
        return whole
    if found.place is Place.DATA and not is_inherited:
        looser = (_AS_TYPED.get(form) if is_field else None, _CUT_SHORT.get(form) if ends_the_text else None)
        if any(each and each.fullmatch(value) for each in looser):
            return whole
    if "\n" in value:
        return _over_several_lines(found, pattern)
    if is_field:
        match = pattern.fullmatch(value) if is_inherited or form is Form.PIN else pattern.search(value)
    else:
        match = (pattern.search if found.place is Place.DATA else pattern.match)(value, 0, _LONGEST)
    if not match or _is_something_else(match, form):
        return None
    if is_field and form is Form.EMAIL and " " in value.strip():  # The shapes find an address beside a person's name.
        return None
    if is_field:
        return whole if sum(map(str.isalpha, value.replace(match[0], ""))) <= _MOST_OTHER_LETTERS else None
    if form is Form.EMAIL and "." not in match[0].rpartition("@")[2]:
        return None
    is_a_word = not value[match.end() : match.end() + 1].isalnum()
    return match.span() if is_a_word and match.start() <= _MOST_OTHER_LETTERS else None


def _over_several_lines(found: NamedValue, pattern: re.Pattern[str]) -> Span | None:
    """YAML folds a long line at any space, and a value whose closing quote was cut off runs on into other lines."""
    value = found.value
    if pattern.fullmatch(" ".join(value.split())):
        return 0, len(value)
    first_line = pattern.fullmatch(value, 0, value.index("\n"))
    return first_line.span() if first_line and found.end - found.start == len(value) else None


def _is_something_else(match: re.Match[str], form: Form) -> bool:
    """The digits may be a date, a measurement, or the length in a type such as `varchar(255)`."""
    if match.start() and values.is_reference(match.string):
        return True
    return form in (Form.PHONE, Form.FULL_PHONE, Form.NUMBER) and _DATE_OR_MEASURE.fullmatch(match[0]) is not None
