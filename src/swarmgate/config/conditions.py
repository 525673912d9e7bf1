"""Compiles a rule's condition, and finds what it reads. The CEL library is imported only once there is a condition."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from difflib import get_close_matches
from functools import lru_cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cel import Program

LONGEST = 4096
DEEPEST = 95  # The library's parser has this limit, and offers no way to change it.
VARIABLES = ("args", "tool", "connector", "verb", "caller", "now")
CALLER = ("name", "owner", "agent", "claims")
HELPER_NAMES = ("host", "domain", "within", "sql_reads_only")
TEXT_FUNCTIONS = ("lowerAscii", "upperAscii", "trim", "split")  # These come from CEL's extension for strings.
_TYPES = ("int", "uint", "double", "bool", "string", "bytes", "list", "map", "null_type", "type")
_STANDARD = (
    *("size", "contains", "startsWith", "endsWith", "matches", "int", "uint", "double", "string", "bytes", "type"),
    *("dyn", "timestamp", "duration", "getFullYear", "getMonth", "getDate", "getDayOfMonth", "getDayOfWeek"),
    *("getDayOfYear", "getHours", "getMinutes", "getSeconds", "getMilliseconds"),
)
# The library does not show its syntax tree, so the fields that a condition reads are found in its text. Comments and
# strings are matched too, so that nothing inside them is taken for code.
_TOKEN = re.compile(
    r"""(?sx) //[^\n]*
    | [bB]?[rR](?P<raw>'{3}|"{3}|'|").*?(?P=raw)
    | [bB]?(?P<quote>'{3}|"{3}|'|")(?:\\.|.)*?(?P=quote)
    | \.\s*(?:all|exists|exists_one|existsOne|map|filter)\s*\(\s*(?P<bound>\w+)
    | (?P<variable>args|caller)\b
      (?: \s*\.\s*(?P<field>\w++)(?!\s*(?:\(|//)) | \s*\[\s*(?P<mark>['"])(?P<key>[^'"\\]+)(?P=mark)\s*\] )?
    | (?P<number>\d++(?:\.\d++)?(?:[eE][+-]?\d++)?)[uU]?\b
    | (?P<size>size)(?=(?:\s|//[^\n]*+)*+\()
    | \w+"""
)
_PLACE = r"<input>:(\d+):(\d+)"
# The library's parser names these causes. Any other is most often a mistaken operator or quote.
_CAUSES = {
    r'msg: "Recursion limit of': f"is nested more than {DEEPEST} levels deep in brackets, calls or ?: choices",
    r"\d: invalid (?:int|uint|double) literal": "has a number that does not fit in 64 bits",
    # The parser also says this after a syntax error within has(), which is then the real cause.
    r"(?s)\A(?!.*Syntax error).*\d: invalid argument to has": "must give has() a field after a dot, as in has(args.a)",
}
# The library's own `size` counts a text's bytes, where CEL counts its characters, and it cannot be replaced.
SIZE = "sizeInCharacters"


@dataclass(frozen=True)
class Condition:
    program: "Program"
    variables: frozenset[str]
    functions: frozenset[str]
    arguments: frozenset[str]  # It reads these arguments by name.
    fields: frozenset[str]  # It looks these names up, in `args` or in any other object.
    reads_all_arguments: bool  # It also uses `args` as a whole.
    reads_claims: bool
    has_loop: bool
    numbers: frozenset[float]  # These numbers stand in it, without their signs.
    texts: frozenset[str]  # These texts stand in it, as they are written between their quotes.


@lru_cache(maxsize=4096)
def compile_condition(source: str) -> Condition:
    """Raises ValueError if the condition could never be evaluated."""
    import cel

    if len(source) > LONGEST:
        raise ValueError(f"is longer than {LONGEST:,} characters; split it into several rules")
    try:
        program = cel.compile(source)
    except ValueError as error:
        raise ValueError(_syntax_problem(str(error))) from None
    tokens = list(_TOKEN.finditer(source))
    bound = {each["bound"] for each in tokens if each["bound"]}
    arguments, caller = (
        {each["field"] or each["key"] for each in tokens if each["variable"] == name} for name in ("args", "caller")
    )
    variables, functions = set(program.variables()), {name for name in program.functions() if name[0].isalpha()}
    _require_known("the name", {name for name in variables if name[0] != "@"} - bound - set(_TYPES), VARIABLES)
    _require_known("the function", functions, (*HELPER_NAMES, *TEXT_FUNCTIONS, *_STANDARD))
    _require_known("the caller's field", set(filter(None, caller)), CALLER)
    return Condition(
        cel.compile(_TOKEN.sub(lambda each: SIZE if each["size"] else each[0], source))
        if "size" in functions
        else program,
        frozenset(variables.intersection(VARIABLES)),
        frozenset(functions),
        frozenset(filter(None, arguments)),
        frozenset(filter(None, [*arguments, *map(_field_in, tokens)])),
        reads_all_arguments=None in arguments,
        reads_claims=None in caller or "claims" in caller,
        has_loop=bool(variables.difference(VARIABLES, _TYPES) or bound),
        numbers=frozenset(float(each["number"]) for each in tokens if each["number"]),
        texts=frozenset(filter(None, map(_text_in, tokens))),
    )


def _text_in(token: re.Match[str]) -> str | None:
    quote = token["quote"] or token["raw"]
    return token[0].lstrip("bBrR")[len(quote) : -len(quote)] if quote else None


def _field_in(token: re.Match[str]) -> str | None:
    """The name that the token looks up, as in `.name`, `["name"]` or `"name" in`."""
    before, after = token.string[: token.start()].rstrip(), token.string[token.end() :].lstrip()
    if token["quote"] or token["raw"]:
        is_key = (before.endswith("[") and after.startswith("]")) or re.match(r"in\b", after)
        return _text_in(token) if is_key else None
    return token[0] if before.endswith(".") and not after.startswith("(") else None


def _syntax_problem(error: str) -> str:
    """The library's message quotes the whole condition, which may hold a value from the environment."""
    for pattern, problem in _CAUSES.items():
        if re.search(pattern, error):
            return problem
    place = re.search(rf"{_PLACE}: Syntax error", error) or re.search(_PLACE, error)  # Other errors may follow from it.
    at = "" if not place else f" at character {place[2]}" + ("" if place[1] == "1" else f" of its line {place[1]}")
    return f"is not valid CEL{at}; write ==, &&, || and !, with texts in straight quotes"


def _require_known(what: str, used: set[str], known: Collection[str]) -> None:
    for name in sorted(used.difference(known)):
        close = get_close_matches(name, known, 1)
        advice = f"did you mean {close[0]}?" if close else f"there are: {', '.join(known)}"
        raise ValueError(f"uses {what} {name}, which does not exist; {advice}")
