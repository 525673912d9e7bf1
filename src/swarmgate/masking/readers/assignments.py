"""Reads a name and the value that follows it on the same line.

That covers env and INI files, YAML, headers, queries, connection strings, command flags, literals in code, and
`Label: value` in prose. They differ in where the value ends, and in how sure one can be that it is a value.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from swarmgate.masking.embedded import STRING, end_of, string_at
from swarmgate.masking.markers import MARKER
from swarmgate.masking.readers import literals
from swarmgate.masking.readers.text import MARGIN, NamedValue, Place, Text
from swarmgate.masking.readers.tree import named_values

_REACH = 256  # A label, and a value that is only a part of another value, are read for this many characters.

# These read the name around a mention, and what joins it to its value.
_NAME_BACKWARDS = re.compile(r"([\w.-]++(?:\[[\w.-]++)?)((?:[ ][\w'\u2019.-]{1,24}+){0,4}+)")
_OPERATOR = re.compile(
    r"""
    (?P<word>[\w.-]{0,64}+)                                                       # The rest of the name's last word.
    (?P<words>(?:[ ][\w.'/@°-]{1,24}+){0,4}?(?:[ ]?\([^()\n]{1,24}\))??)           # As in "Phone number (home)".
    (?:\*\*|\[\d{0,3}\]|[\]`*?#°º]|[ ][*#]|%5D|\)(?==\()|[ ]\{[ ]get;[ \w;]{0,16}\}){0,2} (?P<before>[ \t\xa0]{0,64}+)
    (?P<separator> :=|=>|===?|!==?|[?+]?= | :-(?=[\w\[]) | :(?!:|//)|\uff1a
      | (?:\|\||\?\?|\()(?=[ ]?["'])                                   # A default, or a setter's argument.
      | (?<=[ ])(?:is|was|to|ist|es|est|é)(?:[ ]now|[ ]set[ ]to)?:?(?=[ ])(?![ ]generated) )
    (?:\*\*(?=[ ]))? (?P<after>[ \t\xa0]*+)
    """,
    re.VERBOSE,
)
_SPACE = re.compile(
    r"(?P<word>[\w-]{0,64}+\.?)(?P<words>(?:[ ](?:number|no\.?)|[ ]?#)?)(?P<before>)(?P<separator>)"
    r"(?P<after>[ \t]++|(?<=#)(?=\d))(?=\S)"
)
_LINE_START = re.compile(
    rf"{MARGIN}(?:[\w./-]{{1,200}}:(?=\w))?[\s\ufeff>#*/;•-]*+(?:\d+\. )?(?:\*\*|`)?"
    r"(?:(?:export|set|setenv|ENV|ARG|local|readonly)[ ]++|\$env:)?"
)

# These find where a value ends.
_WRAPPER = r"(?:(?:\[\]byte|Some|SecretStr|String::from|new String|Buffer\.from)\()?"
_QUOTED = re.compile(rf"{_WRAPPER}[bfruN]{{0,2}}(?:(?P<long>\"\"\"|''')|(?P<string>{STRING})|`(?P<template>[^`\n]*+)`)")
# A password may hold angle brackets too, so an opening tag without attributes counts only if HTML has it.
_HTML = r"br|hr|p|div|span|li|t[dhr]|[abiu]|em|strong|button|code|label|h\d|[ou]l|table"
_TAG = rf"(?:</[a-zA-Z][\w:]*+>|<[a-zA-Z]\w*+(?:[ ][\w-]++=|[ ]?/>)|<(?i:{_HTML})>)"
_NEXT_PAIR = r"[,;|]?[ ]++[\w-]{1,30}+(?:[ ]\w{1,30}+){0,2}:[ ]|[ ,]++[\w.-]{1,30}+=[^=\s]|[ \t]++(?:#|//|\|)[ ]"
_CLAUSE = re.compile(rf"(?:{MARKER.pattern}|\w++|(?!{_NEXT_PAIR}|(?<![:=] )(?<!=){_TAG})[^\r\n])*+")
_NEXT_TIGHT_PAIR = r"[&;,][\w.\[\]%-]{1,30}+=|,[\w.]{1,30}+[:(]"
_WORD = re.compile(
    r"(?:[\w.]{1,32}+\([\d,\s]{1,64}\))?"  # A date's constructor has spaces in it.
    rf"(?:{MARKER.pattern}|\$\{{[^}}\n]{{0,128}}\}}++|\w++|(?!{_NEXT_TIGHT_PAIR}|(?<!=){_TAG})\S)*+"
)
_LINE = re.compile(r"[^\r\n]*+")
_IN_AN_ENV_FILE = re.compile(r"(?:\w++|(?![ \t]++(?:#[ \t]|[A-Z_][A-Z\d_]{0,63}+=)|</[a-z]++>|<br)[^\r\n])*+")
_BLANKS = re.compile(r"\s{0,8}+")
_IN_BRACKETS = re.compile(r"(?:[^()\n]|\([^()\n]*+\)){0,256}+")
_DEFAULT = re.compile(r"[^}\s]*+")
_IN_A_QUERY = re.compile(rf"""(?:{MARKER.pattern}|[^\s&#"'<>\]]|\](?![(\s]))*+""")
_IN_A_CONNECTION_STRING = re.compile(r"\{[^}\r\n]{1,128}\}(?=;)|[^;\r\n]{1,128}+(?=;)|[^;\s]*+")
_BEFORE_A_COMMAND = re.compile(
    r"\S++(?=[ ]++(?:\\|&&|\./|[\w./-]++(?:[ ]\S++){0,3}?[ ]--?\w|(?:psql|mysql|npm|node|python3?|docker|make)\b))"
)
_FOLDED = r"\r?\n[ ]++[^:,{}\n]{1,64}+"  # YAML may fold a mapping in braces at any space.
_IN_A_MAPPING = re.compile(rf"(?:{MARKER.pattern}|\$?\{{[^}}\n]*+\}}++|[^,}}\r\n])*+(?:{_FOLDED})?(?=[,}}]|\Z)")

# These tell what kind of line it is.
_CONTAINER = re.compile(r"""[\[(]\s*+(?:[bfru]?["'{\[(]|[\w+ .@-]++[,\]])|\{\s*+(?:["']|[\w-]++\s*+[:=])""")
_ANNOTATION = re.compile(r"""[\w.\[\]|<>&?, ]{1,64}?[ ]=[ ](?=[bfru]?["'])""")
_DECLARATION = re.compile(r"(?:\b(?:const|let|var|val|final|static|String|string|my|our)[ ]|[$@>]|\),)\Z")
_MAPPING_BEFORE = re.compile(r"\{|^[ ]++.*, (?:\w++ )*+\Z")
_MAPPING_AFTER = re.compile(rf"{_FOLDED}[,}}]")
_SETTING_BEFORE = re.compile(
    r"^[ \t]*+(?:(?:ENV|setenv) \w++|requirepass|masterauth|(?:login|machine|user) (?:\S++\s++){1,3}?password)\s++\Z",
    re.MULTILINE,
)
_IN_A_TAG = re.compile(r"<(?:\w++:)?\Z")
_SETTER = re.compile(r"(?:^|\.)(?:set|with)_?\w++\Z|\.(?:password|apiKey|secret|token)\Z", re.IGNORECASE)
_SELECTOR = re.compile(r":[a-z-]++(?:\([^()]{0,64}\))?[ ]?[{,]")  # As in the style sheet's `.password:hover {`.
_TARGETS = re.compile(r"\s*+(?:\w++, )++")  # As in `name, password = row`.
_CHANGED_TO = re.compile(r"""["'] -> """)
_USER = re.compile(r"""(?i:auth)=?\(\s*+(?:"[^"\n]{0,64}+"|'[^'\n]{0,64}+'|\w++),\s*+""")
_ATTRIBUTE = re.compile(r"(?:[a-z_]{1,32}+\.){1,4}+([a-z]++_[a-z_]++)")
_SAID_OF_A_FLAG = re.compile(r"(?:requires|needs|expects|takes|accepts|implies|overrides|conflicts)[ ]\S")
_VARIABLE = re.compile(r"(?i)(?=[a-z_$.]*?(?:pass|pwd|secret|token|key|cred|auth))[a-z_$.]{1,64}+")


def read(text: Text) -> Iterator[NamedValue]:
    source, value_start, long_value_end = text.source, 0, 0
    for at in text.mentions:
        if source.startswith("#", at):  # In `Account #`, the name's last letter stands before the sign.
            at -= 2 if source.startswith(" ", at - 1) else 1
        if at < value_start:  # This mention is an earlier word of the name that was just read.
            continue
        # A long value may hold many more names. Reading each to the same end would take quadratic time.
        limit = len(source) if at >= long_value_end else min(at + _REACH, len(source))
        for pattern in (_OPERATOR, _SPACE):
            if (operator := pattern.match(source, at + 1)) and (assignment := _assignment(text, at, operator, limit)):
                value_start = operator.end() if pattern is _OPERATOR else value_start
                for found in assignment.values():
                    long_value_end = max(long_value_end, found.end if found.end - at > _REACH else 0)
                    yield found
                break


def _assignment(text: Text, at: int, operator: re.Match[str], limit: int) -> "_Assignment | None":
    """Read backwards from a mention to the start of its name. A label may have several words, and a variable one."""
    source, window = text.source, max(at - _REACH, 0)
    line = source[max(source.rfind("\n", window, at) + 1, window) : at + 1]
    if not (backwards := _NAME_BACKWARDS.match(line[::-1])):
        return None
    word_start, label_start = len(line) - backwards.end(1), len(line) - backwards.end()
    margin = end_of(_LINE_START, line, 0) if len(line) <= _REACH else -1
    is_a_variable = "=" in operator["separator"] or operator["separator"] in ("(", "||", "??")
    if (is_a_variable or (operator["separator"] == ":" and not operator["after"])) and not (
        margin >= label_start and (operator["before"] or not is_a_variable)
    ):
        label_start = word_start
    name = line[max(label_start, min(margin, word_start)) :] + operator["word"] + operator["words"]
    if not text.is_name(name := name + "#" * ("#" in operator[0])):
        return None
    identifier = line[word_start:] + operator["word"]
    return _Assignment(
        text, name, identifier, line[:word_start], margin >= label_start, operator, operator.end(), limit
    )


@dataclass
class _Assignment:
    text: Text
    name: str
    identifier: str  # This is the name's last word, as in `DB_PASSWORD`.
    before: str  # This is the line up to the identifier, or the end of it.
    starts_line: bool
    operator: re.Match[str]
    start: int  # The value starts here.
    limit: int

    @property
    def is_tight(self) -> bool:
        return not self.operator["before"] and not self.operator["after"]

    def values(self) -> Iterator[NamedValue]:
        source, separator = self.text.source, self.operator["separator"]
        if self._is_no_assignment(separator):
            return
        if separator == ":":
            self.start = end_of(_ANNOTATION, source, self.start)
        is_comparison = separator in ("==", "===", "!=", "!==")
        if user := _USER.match(source, self.operator.end("word") - 4):  # As in `auth=("ann", "hunter2")`.
            self.name, self.start, separator = "password", user.end(), "("
        elif separator == "(" and not _SETTER.search(self.identifier):
            return
        if not separator:
            yield from self._after_a_space()
        elif quoted := self._quoted(Place.NEARBY if is_comparison else self.text.place_at(self.start)):
            yield quoted
            if changed := _CHANGED_TO.match(source, quoted.end):  # A plan shows the old value and the new one.
                self.start = changed.end()
                yield from filter(None, [self._quoted(quoted.place)])
        elif is_comparison or separator in ("(", "||", "??"):
            return
        elif _CONTAINER.match(source, self.start, self.start + _REACH) and not MARKER.match(source, self.start):
            yield from self._container()
        elif separator[0] == ":" and self.before.endswith("${"):  # This is the default in `${DB_PASSWORD:-hunter2}`.
            yield self._bare(self._end(_DEFAULT), Place.DATA)
        elif separator[0].isalpha():  # This is a sentence such as "the password is hunter2".
            yield self._bare(self._clause_end(), Place.NEARBY)
        else:
            yield self._after_equals() if "=" in separator else self._after_colon()

    def _is_no_assignment(self, separator: str) -> bool:
        source = self.text.source
        if separator == ":" and self.before.endswith("${"):  # It is a source, as in `${secret:db}`, or has a default.
            return self.name in ("secret", "secrets") or source.startswith(("?", "+"), self.start)
        if separator == ":" and self.is_tight:  # It may be part of an ARN or of a selector.
            return self.before.endswith((":", "/")) or (
                "." in self.name and bool(_SELECTOR.match(source, self.start - 1))
            )
        if separator == ":":
            return self.before.endswith("? ")  # This is a conditional expression.
        if separator == "=" and self.operator["after"] and not self.operator["before"]:
            return not self.starts_line  # The value is empty, and the next word is something else.
        if not separator:
            return _IN_A_TAG.search(self.before[-32:]) is not None
        return self.before.endswith("type ") and self.text.is_code(self.start)

    def _end(self, pattern: re.Pattern[str]) -> int:
        match = pattern.match(self.text.source, self.start, self.limit)
        return self.start + len(match[0].rstrip()) if match else self.start

    def _clause_end(self) -> int:
        """Where the next pair or a comment starts. A label in the middle of a line is followed only so far."""
        if not self.starts_line:
            self.limit = min(self.limit, max(self._end(_WORD), self.start + _REACH) + 1)
        return self._end(_CLAUSE)

    def _without_closers(self, end: int) -> int:
        """Where a value ends, once the punctuation of what surrounds it is left out."""
        source, value = self.text.source, self.text.source[self.start : end]
        unopened = {close: value.count(close) - value.count(opening) for opening, close in ("()", "[]", "{}")}
        unopened |= {quote: value.count(quote) % 2 for quote in "\"'`"} | {",": 1, ";": 1}
        while end > self.start and unopened.get(source[end - 1], 0) > 0:
            end -= 1
            unopened[source[end]] -= 1
        return end

    def _is_variable(self, end: int) -> bool:
        """Whether a bare word could be a variable even by itself, as the second word of `password=password` could."""
        return _VARIABLE.fullmatch(self.text.source, self.start, end) is not None

    def _bare(self, end: int, place: Place) -> NamedValue:
        return NamedValue((self.name,), self.start, end, self.text.source[self.start : end], place)

    def _quoted(self, place: Place) -> NamedValue | None:
        source, names = self.text.source, (self.name,)
        if not (quoted := _QUOTED.match(source, self.start, self.limit)):
            return None
        if quoted["string"]:
            string = string_at(source, *quoted.span("string"))
            start, end = string.start, source.find("\n", string.start, string.end)
            if string.end < quoted.end() or end < 0:
                return NamedValue(names, start, string.end, string.text, place, is_delimited=True)
            end = end_of(_LINE, source, start)  # The string is never closed.
        elif quoted["long"]:
            start, end = quoted.end(), source.find(quoted["long"], quoted.end(), self.limit)
            end = end if end >= 0 else end_of(_LINE, source, start)
        else:
            start, end = quoted.span("template")
        return NamedValue(names, start, end, source[start:end], place, is_delimited=True)

    def _container(self) -> Iterator[NamedValue]:
        if self.limit == len(self.text.source):  # Otherwise it is inside a container that has been read.
            root = literals.value_at(self.text.source, self.start, self.name, is_json=False)
            yield NamedValue(("",), self.start, root.end, "", is_container=True)
            yield from named_values(self.text, root)

    def _after_equals(self) -> NamedValue:
        source, before, is_tight = self.text.source, self.before, self.is_tight
        if is_tight and before.endswith(("?", "&", "&amp;")):
            end = self._without_closers(self._end(_IN_A_QUERY))
            return self._bare(end, Place.CODE if self._is_variable(end) and self.text.is_code(end) else Place.DATA)
        if before.endswith(";") and "=" in before:
            return self._bare(self._end(_IN_A_CONNECTION_STRING), Place.DATA)
        if before.endswith("[") and self.operator["separator"] == "=>":  # This is how PHP prints an array.
            return self._bare(self._end(_LINE), Place.DATA)
        if source.startswith(")=(", self.start - 2):  # This is how PostgreSQL quotes a key.
            self.name, self.start = self.name.rpartition("(")[2], self.start + 1
            return self._bare(self._without_closers(self._end(_IN_BRACKETS)), Place.DATA)
        end = self._end(_WORD)
        if self.identifier.startswith("-"):  # This is a command's flag.
            return self._bare(self._without_closers(end), Place.DATA)
        is_environment = self.starts_line and is_tight and self.identifier.isupper()
        has_the_line = is_environment or (self.starts_line and not source.startswith(("&", ";", ","), end))
        if has_the_line or not is_tight:
            command = _BEFORE_A_COMMAND.match(source, self.start, self.start + _REACH) if is_tight else None
            end = command.end() if command else self._end(_IN_AN_ENV_FILE) if is_environment else self._clause_end()
        inner_end = self._without_closers(end)
        is_listed, is_indented = inner_end < end or source.startswith((",", ";", ")"), end), before[:1].isspace()
        if is_environment and not (
            source.endswith(",", self.start, end) or (is_listed and len(before) > 3 and before.isspace())
        ):
            return self._bare(end, Place.DATA)._replace(is_delimited=not self.text.is_code(self.start))
        is_declared = (
            self.identifier.startswith(("self.", "this."))
            or _DECLARATION.search(before[-8:])
            or _TARGETS.fullmatch(before)
        )
        is_passed_on = self._is_variable(inner_end) and (is_listed or (is_indented and not is_tight))
        attribute = None if is_tight else _ATTRIBUTE.fullmatch(source, self.start, inner_end)
        is_alias = attribute and attribute[1] == self.identifier  # As in `client_secret = app.client_secret`.
        if is_declared or is_passed_on or is_alias or self.text.is_code(self.start):
            return self._bare(inner_end, Place.CODE)
        if self.starts_line and not (is_listed and is_indented and is_tight):
            return self._bare(end, Place.DATA)
        return self._bare(inner_end, Place.DATA if is_tight else Place.PROSE)

    def _after_colon(self) -> NamedValue:
        source, is_code, word_end = self.text.source, self.text.is_code(self.start), self._end(_WORD)
        if word_end == self.start and (self.name[:1].isupper() or self.starts_line) and not is_code:
            return self._on_the_next_line()
        if self.identifier.lower().endswith("cookie"):  # Its value is a list of pairs.
            return self._bare(self._end(_LINE), Place.PROSE)
        line_above, has_line_above, _ = source[max(self.start - _REACH, 0) : self.start].rpartition("\n")
        is_in_a_list_of_lines = self.starts_line and (has_line_above or "\n" in source[word_end : word_end + 2])
        if self.is_tight and not is_in_a_list_of_lines:  # It may be a scope, as in `secret:read`.
            is_struct = "{" in self.before and self.name[:1].isupper()  # This is how Go prints one.
            place = Place.CODE if is_code else Place.DATA if is_struct else Place.NEARBY
            return self._bare(self._without_closers(word_end), place)
        end = self._clause_end()
        follows_a_member = self.starts_line and line_above.endswith((",", ",\r"))
        is_member = (follows_a_member and source.endswith("}", self.start, end)) or _MAPPING_AFTER.match(source, end)
        if is_member or _MAPPING_BEFORE.search(self.before):
            self.limit = min(self.limit, max(word_end, self.start + _REACH) + 1)
            if (member_end := self._end(_IN_A_MAPPING)) > self.start:
                return self._bare(member_end, Place.CODE if is_code or self._is_variable(member_end) else Place.DATA)
        inner_end = self._without_closers(end)
        if self._is_expression(inner_end, end, is_code, follows_a_member):
            return self._bare(inner_end, Place.CODE)
        return self._bare(end, Place.DATA) if self.starts_line else self._bare(inner_end, Place.PROSE)

    def _is_expression(self, inner_end: int, end: int, is_code: bool, follows_a_member: bool) -> bool:
        """Whether what follows a colon is a type or a variable. One plain word on a line is YAML even beside code."""
        source, value = self.text.source, self.text.source[self.start : inner_end]
        if self._is_variable(inner_end) and (is_code or inner_end < end):
            return True
        if is_code:
            return not (self.starts_line and inner_end == end and value.isalpha() and value.islower())
        if not (self.before.isspace() and value.isalpha()):
            return False
        is_camel_case = not value.istitle() and not value.islower()
        return source.startswith((",\n", ",\r", ";\n", ";\r"), inner_end) or (follows_a_member and is_camel_case)

    def _on_the_next_line(self) -> NamedValue:
        """A form may show the value below its label, unless that line is the next label."""
        self.start, self.starts_line = end_of(_BLANKS, self.text.source, self.start), False
        end = self._clause_end()
        return self._bare(self.start if ": " in self.text.source[self.start : end + 2] else end, Place.NEARBY)

    def _after_a_space(self) -> Iterator[NamedValue]:
        """A command's flag, a line of `.netrc` or of a server's configuration, or just words in a sentence."""
        source, start = self.text.source, self.start
        is_flag = self.identifier.startswith("-") and not self.before[-1:].isalnum()
        is_far = len(self.operator["after"]) > 1
        if self.before.endswith("#define "):
            yield from filter(None, [self._quoted(Place.CODE)])
        elif is_flag or _SETTING_BEFORE.search(source, max(start - _REACH, 0), start):
            self.name, end = self.identifier, self._without_closers(self._end(_WORD))
            is_help = is_far or source[start] == "[" or source[start:end].isupper() or self.text.is_code(start)
            is_help = is_help or _SAID_OF_A_FLAG.match(source, start) is not None
            place = Place.DATA if not is_flag else Place.NEARBY if is_help else Place.PROSE
            if source[start] != "-":
                yield self._quoted(Place.DATA) or self._bare(end, place)
        elif (self.starts_line or not is_far) and (self.identifier == "Bearer" or not self.text.is_code(start)):
            self.starts_line = False
            yield self._bare(self._clause_end(), Place.NEARBY)
