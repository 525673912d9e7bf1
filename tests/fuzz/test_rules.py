"""Rules' conditions and their helpers. tests/guards/rule_helpers also compares the helpers with outside programs."""

import os
import sqlite3
from contextlib import closing, suppress
from email.utils import getaddresses
from ipaddress import ip_address
from urllib.parse import urlsplit

import pytest

from swarmgate.config.conditions import compile_condition
from swarmgate.guards.rules.evaluator import Evaluator
from swarmgate.guards.rules.helpers import HELPERS, domain, host, sql_reads_only, within
from tests.fuzz.chance import ODD_VALUES, chances, damaged, damaged_value
from tests.guards.rule_helpers.statements import READS, SCHEMA, WRITES

CONDITIONS = [
    "args.amount > 100 || args['to'] == 'a' // args.none",
    'has(args.note) && args.note.contains("args.to") && !("to" in args)',
    "args.items.exists(each, each.n == args.amount) ? r'\\' == args.to : '''a'b''' != args.note",
    'size(args) == 4 && args.to.lowerAscii() in [\'b\', "\\""]',
]
ARGUMENTS = {"amount": 5, "to": "a", "note": "args.to", "items": [{"n": 5}]}


def test_a_condition_is_refused_or_needs_only_the_arguments_that_were_found_in_it():
    pieces, judged = ["'''", "//", "r'", "b", " args.to ", "(args)", "`", " // \r", "\n", "\\'", ".?", "&&"], 0
    for chance in chances(500):
        source = damaged(chance, chance.choice(CONDITIONS), pieces)
        try:
            condition = compile_condition(source)
        except ValueError as error:
            assert str(error).startswith(("is not valid CEL", "uses the ", "must give has()")), source
            continue
        given = chance.choice([ARGUMENTS, damaged_value(chance, ARGUMENTS)])
        shown = {name: given[name] for name in given if condition.reads_all_arguments or name in condition.arguments}
        whole, part = (Evaluator(((source, None),)).run({"args": each})[0] for each in (given, shown))
        assert whole == part or type(whole) is type(part) is str, source
        judged += type(whole) is bool
    assert judged > 100


@pytest.mark.parametrize(
    ("helper", "good", "condition"),
    [
        ("host", "https://u@acme.test:80/a", "host(args.a) == 'acme.test'"),
        ("domain", "Ada <ada@acme.test>", "domain(args.a) == 'acme.test'"),
        ("within", "/made-up/work/a", "within(args.a, '/made-up/work')"),
        ("sql_reads_only", "SELECT a FROM b", "sql_reads_only(args.a)"),
    ],
)
def test_a_rule_matches_whenever_its_helper_fails(helper, good, condition):
    evaluator, failed = Evaluator(((None, condition), (f"!({condition})", None), (condition, None))), 0
    for chance in chances(150):
        value = chance.choice([chance.choice(ODD_VALUES), [good], *[damaged(chance, good)] * 4])
        matches = evaluator.run({"args": {"a": value}})
        try:
            is_excused = HELPERS[helper](value, *["/made-up/work"] * (helper == "within")) in (True, "acme.test")
        except ValueError as error:
            assert str(error).startswith(("the ", "databases differ")) and all(matches), value
            failed += 1
        else:
            assert matches == [not is_excused, not is_excused, is_excused], value
    assert failed > 30


def test_a_host_or_a_domain_is_the_one_that_the_standard_library_finds():
    pieces, answered = ["@other.test", "other.test", "%40", "0x", "\u3002", "<", ">", "(", ")", "\u212a", "\u017f"], 0
    for chance in chances(2000):
        url = damaged(chance, chance.choice(["https://u:p@Acme.test.:80/a", "ws://192.0.2.1", "ftp://[::1]"]), pieces)
        with suppress(ValueError):
            name, url = host(url), [url]
        if isinstance(url, list):
            theirs = urlsplit(url[0]).hostname.removesuffix(".")
            assert name == (str(ip_address(theirs)) if ":" in theirs else theirs), url
            answered += 1
        text = damaged(chance, '"L, Ada" <ada@acme.test>, bo@acme.test', pieces)
        try:
            name = domain(text)
        except ValueError:
            continue
        assert {each.rpartition("@")[2].lower() for _, each in getaddresses([text])} <= {name, ""}, text
    assert answered > 500


def test_a_path_that_is_within_a_folder_opens_nothing_outside_it(tmp_path):
    for name in ("work/a/a", "work-2", "other/a"):
        (tmp_path / name).mkdir(parents=True)
    for name, target in {
        "work/out": "../other/a",
        "work/deep": "a/a",
        "other/in": "../work",
        "work/loop": "loop",
    }.items():
        (tmp_path / name).symlink_to(target)
    inside = {os.stat(tmp_path / name).st_ino for name in ("work", "work/a", "work/a/a")}
    steps, verdicts = ["a", "..", "..", ".", "", "out", "deep", "in", "loop", "work", "work-2", "other"], set()
    for chance in chances(500):
        path = "/".join(
            [str(tmp_path), chance.choice(["work", "other"]), *chance.choices(steps, k=chance.randint(0, 4))]
        )
        try:
            verdicts.add(verdict := within(path, f"{tmp_path}/work"))
        except ValueError as error:
            assert "link" in str(error), path
            continue
        for spelling in filter(os.path.exists, (path, os.path.normpath(path))):
            assert (os.stat(spelling).st_ino in inside) is verdict, path
    assert verdicts == {True, False}


def test_sqlite_is_asked_for_no_change_by_a_statement_that_passes():
    reading = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE}
    pieces, passed = ["; DELETE FROM orders", "/*", "*/", "--", "`", "''", " WITH a AS (SELECT 1) ", "REPLACE "], 0

    def authorize(action, name, *_):
        is_about_schema = action == sqlite3.SQLITE_PRAGMA or str(name).startswith("sqlite_")
        if action not in reading and not is_about_schema:
            changes.append((action, name))
            return sqlite3.SQLITE_DENY
        return sqlite3.SQLITE_OK

    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript(SCHEMA)
        database.set_authorizer(authorize)
        database.set_progress_handler(lambda: True, 10_000)  # A damaged recursive query may never end.
        for chance in chances(400):
            text, changes = damaged(chance, chance.choice(chance.choice([READS["sqlite"], WRITES])), pieces), []
            with suppress(ValueError, sqlite3.Error):
                if sql_reads_only(text):
                    passed += 1
                    database.executescript(text)
            assert not changes, text
    assert passed > 50
