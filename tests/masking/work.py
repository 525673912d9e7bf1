"""Families of awkward texts that grow to any size, and two ways to count the work of masking them.

`python -m tests.masking.work` prints how the work grows for each family.
"""

import argparse
import gc
import json
import os
import random
import re
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from swarmgate.config.policy import Mask
from swarmgate.masking import Masker

SIZE, GROWTH = 2000, 4
MOST_GROWTH = 6  # Linear work grows four times, and quadratic work sixteen.

# For each reader: pieces that are repeated on one line, repeated one to a line, and mixed at random.
FRAGMENTS = {
    "json": (
        '{"password": "a1", "id": 1}, ',
        '{"name": "password", "value": ',
        '["password", "a1"], ',
        '{"password": "Password"}, ',
        '{"value": {"key": "a8Kd93jfLq20Zx7Pm4"}, "key": "a8Kd93jfLq20Zx7Pm4", ',
        '{"password": [',
        '"password": "',
        '\\"password\\": \\"a1',
        '{"columns": ["phone"], "rows": [[',
        '{"kind": "Secret", "data": {"a": "Yg=="}} ',
    ),
    "tables": ("password,", "| phone | a1 ", "email\t", "password  dob  ", 'password,"a', "+---+ password │"),
    "markup": (
        "<password>a1</password>",
        "<password>",
        '<input name="password" value="a1" ',
        "<tr><th>Phone</th><td>",
        "<b>Password:</b> ",
        "<password><![CDATA[<!--",
        "&lt;password&gt;&amp;#64;",
    ),
    "assignments": (
        "password=a1 ",
        "password=",
        "password: ",
        "token: 'a1 ",
        "- secret: |",
        "Cookie: sid=a1; ",
        "?api_key=a1&",
        "--password a1 -u a:",
        "token = f(${",
        "password_",
    ),
    "literals": (
        "User(password='a1', dob=date(1980, 2, 3)), ",
        "('password', ",
        "{'password': b'",
        "INSERT INTO t (password) VALUES ('a1'), (",
        "CREATE TABLE t (password text, ",
        "IDENTIFIED BY PASSWORD '",
    ),
    "snapshots": ('- textbox "Password" [ref=e1]: a1 ', '- textbox "Password" [', '- textbox "Password '),
    "shapes": (
        "a@b.co ",
        "a.a@",
        "a%40",
        "4111 1111 ",
        "+44 20 ",
        "078-05-",
        "DE89 3704 ",
        "gb82west1234",
        "-----BEGIN PRIVATE KEY-----",
        "eyJhbGciOiJ9.",
        "sk-ghp_AKIA",
        "x://a:b",
        "https://a:b/c@",
        "postgres://a:b/c@d",
        "postgres://a:12/c,d@e.fg;",
        "made-up-vault-",
        "[REDACTED:",
    ),
}


def _repeated(piece, before="", after=""):
    return lambda size: before + piece * (size // len(piece)) + after


def _balanced(opening, middle, closing):
    """As many closings as openings, which makes deep nesting, or a header and a row of one width."""
    return lambda size: (opening * (times := size // len(opening + closing))) + middle + closing * times


def _numbered(line, before="", after=""):
    """No two pieces are alike, so a cache cannot hide the work."""
    return lambda size: before + "".join(line.replace("#", f"{n:05}") for n in range(size // (len(line) + 4))) + after


def _staircase(line):
    """Each line is indented more than the last, so their number grows with the root of the size."""
    return lambda size: "".join(f"{' ' * depth}{line}\n" for depth in range(int((2 * size) ** 0.5)))[:size]


def _mixed(pieces, seed):
    """A random run of pieces, repeated so that a longer text holds the same mixture."""
    chance = random.Random(seed)
    return _repeated("".join(chance.choices([*pieces, *"\n\"' "], k=8)))


def _in_string(family):
    return lambda size: json.dumps({"output": family(size)})


_ALL_FRAGMENTS = [piece for pieces in FRAGMENTS.values() for piece in pieces]

# Each takes a size, and gives a text of about that many characters.
FAMILIES = {
    **{
        f"{reader}/{piece + end!r}": _repeated(piece + end)
        for reader, pieces in FRAGMENTS.items()
        for piece in pieces
        for end in ("", "\n")
    },
    **{f"{reader}/mixed {seed}": _mixed(pieces, seed) for reader, pieces in FRAGMENTS.items() for seed in range(2)},
    **{f"all/mixed {seed}": _mixed(_ALL_FRAGMENTS, seed) for seed in range(8)},
    "json/deep objects": _balanced('{"secret": ', '"a1"', "}"),
    "json/deep lists": _balanced("[", '"password", "a1"', "]"),
    "json/many rows": _repeated('[1, "a1"], ', '{"columns": ["id", "password"], "rows": [', "[]]}"),
    "json/wide rows": _balanced('"password", ', '"id"], [', '"a1", '),
    "json/keys made alike": _numbered('"a#@b.co": 1, ', "{", '"id": 1}'),
    "json/backslashes": _repeated("\\", '{"password": "'),
    "tables/long": _numbered("#,a1\n", "id,password\n"),
    "tables/long in a string": _in_string(_numbered("#,a1\n", "id,password\n")),
    "tables/wide": _balanced("password,", "id\n", "a1,"),
    "tables/wide and ruled": _balanced("| password ", "|\n", "| a1       "),
    "tables/wide and aligned": _balanced("password  ", "\n", "a1        "),
    "tables/wide header, short rows": _balanced("password,", "id\n", "a1,b\n"),
    "tables/wide header, rows of three": _balanced("phone,", "id\n", "1,2,3\n"),
    "tables/lists of one column": _repeated("a:\npassword\n"),
    "json/wide columns, short rows": _balanced('"phone", ', '"id"], "rows": [', "[1], "),
    "markup/wide header, short rows": _balanced("<th>Phone</th>", "</tr>", "<tr><td>1</td></tr>"),
    "tables/unclosed quote": _repeated("1,a1\n", 'id,password\n1,"'),
    "tables/many": _repeated("id,password\n1,a1\n\n"),
    "markup/deep": _balanced("<secret>", "a1", "</secret>"),
    "markup/wrong closings": _balanced("<secret>", "a1", "</b>"),
    "markup/many attributes": _numbered('password#="a1" ', "<a ", ">"),
    "markup/long table": _repeated("<tr><td>a1</td></tr>", "<table><tr><th>Password</th></tr>"),
    "assignments/deep YAML": _staircase("secret:"),
    "assignments/long block": _repeated("  password: a1\n", "secret: |\n"),
    "assignments/spaces": _repeated(" ", "password", "x"),
    "assignments/blank lines": _repeated("\n", "password:"),
    "assignments/distinct names": _numbered("a#_password=b#\n"),
    "assignments/in a string": _in_string(_repeated('password="a1"\n')),
    "literals/deep calls": _balanced("User(password=", "'a1'", ")"),
    "literals/many inserts": _repeated("INSERT INTO t VALUES('a1');\n", "CREATE TABLE t (password text);\n"),
    "literals/many tables": _numbered("CREATE TABLE t# (password text);\nINSERT INTO t# VALUES('a1');\n"),
    "literals/wide insert": _balanced("password, ", "id) VALUES (", "'a1', "),
    "snapshots/deep": _staircase('- textbox "Password":'),
    "snapshots/table": _repeated(
        '  - row "a1":\n    - cell "a1"\n', '- table:\n  - row:\n    - columnheader "Password"\n'
    ),
    "snapshots/wide row": _repeated('    - cell "Password"\n', '- table:\n  - row "Password":\n'),
    "assignments/secure strings": _repeated("'a1' | ConvertTo-SecureString "),
    "shapes/a list of numbers": _repeated("4111111111111111, 4111111111111112, ", "["),
    "shapes/accounts with a domain": _repeated("CORP\\ann@corp.com ", after='"'),
    "shapes/accounts after a quote": _repeated("CORP\\ann@corp.com ", before='"'),
    "shapes/like IBANs": _numbered("DE89 3704 0044 # GB82 "),
    "shapes/long address": _balanced("a", "@", "b."),
    "shapes/a login with many ends": _repeated("a@b.", "https://a:"),
    "shapes/a path with many ends": _repeated("/a@b.co,", "https://a:8080"),
    "shapes/digits": _repeated("4"),
}


def _runs(name, size):
    """Three calls. The first warms up caches and lazy patterns, and the other two are counted."""
    masker = Masker(Mask(keys=("badge",)), ["made-up-vault-value"])
    texts = [FAMILIES[name](each) for each in (size // GROWTH, size, size * GROWTH)]
    return [lambda text=text: masker.text(text, {}) for text in texts]


def count_lines(function):
    """How many lines of Python a call runs."""
    count = 0

    def trace(frame, event, argument):
        nonlocal count
        count += 1
        return trace

    earlier = sys.gettrace()
    gc.disable()  # A collection would run other objects' finalizers.
    sys.settrace(trace)
    try:
        function()
    finally:
        sys.settrace(earlier)
        gc.enable()
    return count


def lines_run(name, size=SIZE):
    """The lines of Python that masking runs for a family's smaller text, and for its larger one."""
    warm_up, *counted = _runs(name, size)
    warm_up()
    return [count_lines(each) for each in counted]


def instructions_run(names, size=SIZE):
    """The same by family, in machine instructions, which also count the work of the regular expression engines.

    One child runs all texts under Callgrind, which writes a numbered file whenever the child calls `getppid`.
    """
    with TemporaryDirectory() as folder:
        tool = ["valgrind", "--tool=callgrind", "--dump-before=getppid", f"--callgrind-out-file={folder}/counts"]
        child = [sys.executable, "-c", f"import {__spec__.name} as work; work.run_between_marks({names!r}, {size})"]
        env = os.environ | {"PYTHONHASHSEED": "0"}
        done = subprocess.run([*tool, *child], cwd=Path(__file__).parents[2], env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        files = sorted(Path(folder).glob("counts.*"), key=lambda path: int(path.suffix[1:]))[-3 * len(names) :]
        counts = [int(re.search(r"^totals: (\d+)", path.read_text(), re.MULTILINE)[1]) for path in files]
    return dict(zip(names, zip(counts[1::3], counts[2::3], strict=True), strict=True))


def run_between_marks(names, size):
    gc.disable()
    for name in names:
        for run in _runs(name, size):
            run()
            os.getppid()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="only the families whose name contains this")
    parser.add_argument("--size", type=int, default=SIZE, help="the length of the smaller text")
    parser.add_argument("--instructions", action="store_true", help="count machine instructions, not lines of Python")
    options = parser.parse_args()
    names, size = [name for name in FAMILIES if options.only in name], options.size
    work = instructions_run(names, size) if options.instructions else {name: lines_run(name, size) for name in names}
    print(f"{'growth':>7}{'per character':>15}  family, at {size} and {size * GROWTH} characters")
    for name, (small, large) in sorted(work.items(), key=lambda item: item[1][1] / item[1][0]):
        print(f"{large / small:7.1f}{large / len(FAMILIES[name](size * GROWTH)):15.1f}  {name}")


if __name__ == "__main__":
    main()
