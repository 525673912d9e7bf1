"""Free text: the words of a search, and what a notification shows of an agent's text."""

import re
import unicodedata
from math import isfinite

from markdown_it import MarkdownIt

from swarmgate.catalogue.search.words import scores, terms_of
from swarmgate.notify.plain_text import plain
from tests.fuzz.chance import chances, damaged

MARKUP = [
    "@all",
    "<at>",
    "](",
    "www.a.test",
    "https://a.test",
    "__",
    "`",
    "&lt;",
    "{{",
    "\u202e",
    "\uff20",
    ":a:",
    "![",
]


def test_a_tool_is_found_by_a_word_of_its_name_amid_any_text():
    names = ["getInvoice", "get_invoices", "GET-INVOICE", "v2.Invoice.get", "\uff49nvoice"]
    for chance in chances(1000):
        noise = [damaged(chance, "The 請求 HTTPs x2", ["\u0301", "ß", "ǅ", "ﬁ", "\u0e33"]) for _ in range(4)]
        tools = [terms_of(f"{noise[0]} {chance.choice(names)}", noise[1]), terms_of(noise[2], noise[3])]
        assert list(scores(chance.choice(["invoice", "INVOICES?", "the\u00a0Invoice"]), tools)) == [0], noise
        assert all(isfinite(score) and score > 0 for score in scores(chance.choice(noise), tools).values())


def test_a_notification_shows_any_text_as_one_short_line_without_markup():
    markdown = MarkdownIt().enable("strikethrough")
    for chance in chances(1500):
        text, most = damaged(chance, damaged(chance, "a_b is done.", MARKUP), MARKUP), chance.choice([8, 20, 200])
        line = plain(text, most)
        assert len(line) <= most and not any(unicodedata.category(each)[0] == "C" for each in line), text
        assert not re.search(r"[@<\uff20]|://|\w\.\w|:\w+:|\{\{|^/", line), text
        assert [each.content for each in markdown.parseInline(line)[0].children] == [line] * bool(line), text
