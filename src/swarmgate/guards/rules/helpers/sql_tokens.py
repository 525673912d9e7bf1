"""Split SQL into tokens, and refuse text whose strings and comments end at different places in different databases."""

import re
from typing import NamedTuple

MAX_TOKENS = 4_000

_TOKEN = re.compile(
    r"""
      (?P<space>[ \t\r\n]++)
    | (?P<comment>--[^\r\n]*+ | /\*.*?\*/)
    | (?P<string>'(?:[^']|'')*+')
    | (?P<quoted>"(?:[^"]|"")*+" | `(?:[\w .]|-(?!-))++`)
    | (?P<number>[0-9]++(?:\.[0-9]*+)?+(?:[eE][+-]?[0-9]++)?+(?!\w) | \$[0-9]++(?![\w$(:]))
    | (?P<word>(?!(?i:n?q'|u&['"]))[^\W\d]\w*+)
    | (?P<symbol>::(?!:) | :\w[\w:]*+(?!\() | :(?![\w:]) | \#>>? | //(?!\*) | /(?!\*) | @[>@?] | <@(?!\w)
        | [-+*%<>=!~^&|?.,;()\[\]{}])
    """,
    re.VERBOSE | re.DOTALL,
)
# MySQL runs the contents of `/*!`, and needs a space after `--`. PostgreSQL nests comments, and SQLite does not.
_DISPUTED_COMMENT = re.compile(r"/\*(?:M?!|\+|.*/\*)|-++[^ \t]", re.DOTALL)
_DISPUTED_CHARACTER = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x85\u2028\u2029]|\r(?!\n)")
_ESCAPED_QUOTE = {quote: re.compile(rf"(?<!\\)(?:\\\\)*+\\{quote}") for quote in "'\""}
# These are operators in PostgreSQL or DuckDB, but begin a comment in MySQL or Snowflake.
_COMMENT_ELSEWHERE = ("#>", "#>>", "//")


class Token(NamedTuple):
    kind: str
    text: str
    spaced: bool  # A space or a comment comes before it.

    @property
    def name(self) -> str:
        """The text in lower case, without quotes."""
        return self.text.strip("'\"`").lower()


def tokenize(text: str) -> list[Token]:
    """Return the tokens of `text`, without its spaces and comments."""
    if _DISPUTED_CHARACTER.search(text):
        raise ValueError("the SQL has a control character")
    tokens: list[Token] = []
    position = brackets = token_end = 0
    line_end = -1  # This is where a comment that only some databases see would end.
    while position < len(text):
        if not (found := _TOKEN.match(text, position)):
            raise ValueError(f"databases differ on the SQL at character {position + 1}, or a quote is not closed")
        kind, piece, start, position = str(found.lastgroup), found[0], position, found.end()
        if kind == "space":
            continue
        if (
            (kind == "comment" and _DISPUTED_COMMENT.match(piece))
            or (piece[0] in _ESCAPED_QUOTE and _is_disputed_string(piece, text.find(piece[0], position) < 0))
            or (brackets and kind != "symbol" and "]" in piece)  # SQLite reads [...] as a name, whatever is in it.
            or start < line_end < position
            or (piece == "(" and token_end <= line_end < start)
        ):
            raise ValueError(f"databases differ on where the string or comment near character {start + 1} ends")
        if kind == "comment":
            continue
        if piece in _COMMENT_ELSEWHERE:
            line_end = text.find("\n", position)
        brackets = max(0, brackets + (piece == "[") - (piece == "]"))
        tokens.append(Token(kind, piece, spaced=start > token_end))
        token_end = position
        if len(tokens) > MAX_TOKENS:
            raise ValueError(f"the SQL has more than {MAX_TOKENS:,} tokens")
    return tokens


def _is_disputed_string(piece: str, is_last: bool) -> bool:
    """Tell whether a database with backslash escapes or triple quotes would end this string somewhere else.

    If no such quote follows, that database finds the string unclosed and runs nothing, so `ESCAPE '\\'` can pass.
    """
    quote = piece[0]
    escaped = _ESCAPED_QUOTE[quote].search(piece)
    return piece.startswith(quote * 3) or bool(escaped and not (is_last and escaped.end() == len(piece)))
