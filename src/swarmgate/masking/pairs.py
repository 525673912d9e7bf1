"""Values hidden because of their key: JSON members, and `KEY=value` or `key: value` in plain text.

Both passes return the masked text in pieces. The pieces at odd places are values under `keep`.
"""

import re
from functools import lru_cache

from swarmgate.masking.keys import BY_PATH, KEEP, LONGEST, Keys
from swarmgate.masking.markers import MARKER, OPENING, Referring, Tally, marker
from swarmgate.masking.syntax import STRING_BODY, Ancestors, Quotes, container_end

_BARE = r'(?!true\b|false\b|null\b)[^\s,"\[\]{}](?:[^\s,"\]}]|[ ](?=\d))*+'  # a number, or what is not quite JSON
_VALUE = rf'\s*+(?=("[^"\\\n]*+"|"{STRING_BODY}"?|[\[{{](?!\s*+[\]}}])|{_BARE}))'
_ANY_MEMBER = re.compile(rf'"(?<!\\")\s*+:{_VALUE}')
_LEAD = re.compile(r'"\w{1,64}": ?"', re.ASCII)
_PLAIN_STRING = r'(?!\[REDACTED:)[^"\\\n]++"(?!\s*+:)'
_SAMPLE, _BULK_KEYS = 4096, 8  # characters in which keys are looked for, and how many get a pass of their own
_SLICE = 256 * 1024  # characters in one such pass, during which no other thread runs

_SEPARATOR = re.compile(r"[:=](?<![:=!<>].)(?![=:]|//)>?[ \t]*+")
_KEY_BACKWARDS = re.compile(r"[ \t]*+(\]?'|\*\*)?([\w.-]++(?: [\w.-]++){0,3}+)")
_LINE_START_BACKWARDS = re.compile(r"[ \t*>#\ufeff-]*+(?:\n|\Z)")
_QUOTED = re.compile(rf"\"({STRING_BODY})\"?|'((?:[^'\\\n]++|\\.)*+)'")
_NEXT_PAIR = r"(?:[,;|][ ]?\w{1,30}+(?:[ ]\w{1,30}+){0,2}: |[ &;]\w{1,30}+=[^=\s])"
# Indexed by whether the pair stands inside a string, whose closing quote then ends the value.
_REST = [re.compile(rf"(?:\w++|(?!{_NEXT_PAIR})[^\r\n{stop}])*+") for stop in ("", r'"\\')]
_ONE_WORD = [re.compile(rf"[^\s&;,{stop}]*+") for stop in ("", r'"\\')]
_ITEM = [re.compile(rf"\[[^\]\n{stop}]*+\]?|[^,}}\r\n{stop}]*+") for stop in ("", r'"\\')]
_BLOCK = re.compile(r"[|>][+-]?\r?\n([ \t]++)[^\r\n]*+(?:\r?\n\1[^\r\n]*+)*+")  # YAML's block scalar
_NOTHING = re.compile(r"\W*+|true|false|null|none|nil|undefined|\$\{[\w:.-]++\}", re.IGNORECASE)
_PERSONAL_START = re.compile(r"[^\s\d@]*+(?:[\d@]|\s\d)")
_CREDENTIALS = frozenset({"password", "secret", "api_key", "token", "private_key", "custom", KEEP})


class Pairs:
    def __init__(self, keys: Keys) -> None:
        self._keys = keys
        self._passes = lru_cache(64)(self._plan)
        # Most keys are passed over, by their last three letters, without leaving the regex engine.
        tails = "|".join(sorted({name[-3:].rjust(3, ".") for name in keys.names}))
        not_three_letters = r'[^a-z"][a-z]{2}|[\s\S][^a-z][^\\]|[\s\S][a-z][^a-z\\]'
        self._likely_member = re.compile(rf'":(?:(?<=(?:{tails}|{not_three_letters})":)|(?<=\A"\w":)){_VALUE}')

    def in_bulk(self, text: str, tally: Tally) -> str:
        """A head start for `members`: in a list of like records, the first one's keys recur in all the others.

        Each such key's plain strings are hidden in one pass that never leaves the regex engine.
        """
        if not self._keys.by_key_alone or type(tally) is Referring:
            return text
        passes = self._passes(tuple(_LEAD.findall(text, 0, min(len(text) // 4, _SAMPLE))))
        pieces, start, hidden = [], 0, 0
        while passes and start < len(text):
            end = text.find("}", start + _SLICE) + 1 or len(text)
            piece, start = text[start:end], end
            for member, replacement, kind in passes:
                piece, count = member.subn(replacement, piece)
                if count:
                    tally[kind], hidden = tally.get(kind, 0) + count, hidden + count
            pieces.append(piece)
        return "".join(pieces) if hidden else text

    def _plan(self, leads: tuple[str, ...]) -> list[tuple[re.Pattern[str], str, str]]:
        """A lead is a key, and all that follows up to the text of its value."""
        hidden = [(lead, kind) for lead in dict.fromkeys(leads) if (kind := self._keys.verdict(lead.split('"')[1]))]
        return [
            (re.compile(re.escape(lead) + _PLAIN_STRING), f'{lead}{marker(kind, {})}"', kind)
            for lead, kind in hidden[:_BULK_KEYS]
        ]

    def members(self, text: str, tally: Tally, spaced: bool) -> list[str]:
        """`spaced` says that some key has an escape in it, or space before its colon."""
        keys, known, rfind = self._keys, self._keys.verdicts.get, text.rfind
        ancestors = Ancestors(text)
        pieces: list[str] = []
        piece: list[str] = []
        done = 0
        for match in (_ANY_MEMBER if spaced else self._likely_member).finditer(text):
            if (at := match.start()) < done:
                continue
            opening = rfind('"', 0, at)
            if (kind := known(key := text[opening + 1 : at])) is None:
                kind = keys.verdict(key)
            if kind == BY_PATH:
                kind = keys.under(ancestors.of(max(opening, 0), keys.depth), key)
            if not kind:
                continue
            start, end = match.span(1)
            if (value := match[1]) in "[{":
                end = container_end(text, start)
            elif value == '""' or (OPENING in value and MARKER.fullmatch(value, 1, len(value) - 1)):
                continue
            if kind == KEEP:
                pieces += ("".join([*piece, text[done:start]]), text[start:end])
                piece = []
            else:
                piece.append(f'{text[done:start]}"{marker(kind, tally, value, True)}"')
            done = end
        return [*pieces, "".join([*piece, text[done:]])]

    def key_before(self, text: str, at: int) -> tuple[str, bool, bool]:
        """For the separator at `at`: its key's verdict, whether the key starts a line, and whether it is quoted."""
        backwards = text[max(at - LONGEST, 0) : at][::-1]
        if not (match := _KEY_BACKWARDS.match(backwards)):
            return "", False, False
        key = match[2][::-1]
        last = key.rpartition(" ")[2]
        if text[at] == ":" and backwards.startswith((":", "/"), match.end()) and last == key:  # an ARN or a URL
            return "", False, False
        verdict = self._keys.verdict(last)
        if text[at] == ":" and verdict != KEEP and (not verdict or last.lower() == "token"):
            verdict = self._keys.verdict(key)  # "Date of birth", "next page token"
        if verdict == BY_PATH:
            verdict = self._keys.under([], last)
        alone = key.removeprefix("export ").removeprefix("- ") == last
        return verdict, alone and bool(_LINE_START_BACKWARDS.match(backwards, match.end())), "'" in (match[1] or "")

    def lines(self, text: str, tally: Tally) -> list[str]:
        quotes = Quotes(text)
        pieces: list[str] = []
        piece: list[str] = []
        done = read = 0
        for separator in _SEPARATOR.finditer(text):
            at, start = separator.span()
            if at < read:
                continue
            kind, starts_line, quoted_key = self.key_before(text, at)
            if not kind:
                continue
            inside = quotes.inside(at)
            start += 3 if text.startswith("** ", start) else 0
            if text.startswith("'" if inside else ("'", '"'), start) and (quoted := _QUOTED.match(text, start)):
                start, end = quoted.span(quoted.lastindex or 0)
                if inside and (closing := text.find('"', start, end)) >= 0:
                    end = closing
            elif not inside and (block := _BLOCK.match(text, start)):
                start, end = block.end(1), block.end()
            elif starts_line or quoted_key or kind in _CREDENTIALS or _PERSONAL_START.match(text, start, start + 80):
                one_word = text[at] == "=" and not starts_line and kind in _CREDENTIALS | {"email"}
                extent = (_ITEM if quoted_key else _ONE_WORD if one_word else _REST)[inside].match(text, start)
                end = start + len(extent[0].rstrip()) if extent else start
            else:
                continue  # a sentence, such as "could not send email: timed out"
            read = end
            if _NOTHING.fullmatch(text, start, end) or MARKER.fullmatch(text, start, end):
                continue
            if kind == KEEP:
                pieces += ("".join([*piece, text[done:start]]), text[start:end])
                piece = []
            else:
                piece += (text[done:start], marker(kind, tally, text[start:end]))
            done = end
        return [*pieces, "".join([*piece, text[done:]])]
