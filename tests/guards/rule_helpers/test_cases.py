"""What each helper answers, and what it refuses to answer."""

import subprocess
import sys

import pytest

from swarmgate.guards.rules.helpers import HELPERS, domain, host, sql_reads_only, within
from tests.guards.rule_helpers.statements import AMBIGUOUS, READS, WRITES


def answer(helper, *arguments):
    """The helper's answer, or None if it refuses to give one."""
    try:
        return helper(*arguments)
    except ValueError:
        return None


def test_host():
    cases = {
        "HTTPS://API.Acme.test.:8443/a b?c=\\#@x": "api.acme.test",
        "https://acme.test@other.test/": "other.test",
        "https://acme.test:x@other.test": "other.test",
        "https://other.test#@acme.test": "other.test",
        "https://other.test?@acme.test": "other.test",
        "http://[0:0::1]:80/": "::1",
        "http://192.0.2.1/": "192.0.2.1",
        "https://xn--bcher-kva.test": "xn--bcher-kva.test",
    }
    refused = (
        "https://other.test\\@acme.test https://a@b@acme.test https:///acme.test https:acme.test //acme.test acme.test"
        " https://acme.test.. https://acme%2etest https://bücher.test https://acme.test:99999 http://0x7f.1"
        " http://2130706433 http://010.0.0.1 http://192.0.2.1. http://[::ffff:c000:201] http://[::1%25a] http://[:]"
        " file://acme.test/etc javascript://acme.test/%0a1 https://other.test;@acme.test"
    )
    cases |= dict.fromkeys([*refused.split(), " https://acme.test", "https://acme\t.test", "", 5, None])
    assert {url: answer(host, url) for url in cases} == cases


def test_domain():
    ours = ["ada@acme.test", " O'Neil+x@ACME.test ", "Zoë B. <z@acme.test>", '"B, A" <a@acme.test>, b@acme.test']
    refused = [
        "a@acme.test, b@other.test",
        "a@acme.test; b@other.test",
        "b@other.test a@acme.test",
        "a@acme.test <b@other.test>",
        '"b@other.test" <a@acme.test>',
        "root, A <a@acme.test>",
        "a@acme.test (b@other.test)",
        "a@acme.test\r\nBcc: b@other.test",
        "b%other.test@acme.test",
        "other.test!b@acme.test",
        '"b@other.test"@acme.test',
        "=?utf-8?q?b=40other.test?=@acme.test",
        "team: a@acme.test;",
        "a@[192.0.2.1]",
        "a@acme.test,",
        "a@acme.test.",
        "a@",
        "",
        7,
    ]
    cases = dict.fromkeys(ours, "acme.test") | dict.fromkeys(refused) | {'"acme.test" <b@other.test>': "other.test"}
    assert {address: answer(domain, address) for address in cases} == cases


def test_within(tmp_path):
    repo = tmp_path / "repo"
    (repo / "a/b").mkdir(parents=True)
    links = {"repo/out": tmp_path, "repo/café": tmp_path, "repo/deep": repo / "a/b", "repo/a/up": repo, "in": repo}
    for name, target in links.items():
        (tmp_path / name).symlink_to(target)
    inside = ["repo", "repo/", "repo/new/file", "repo/./a//../b", "repo/deep/x", "repo/$id.tsx", "repo/100% a..b"]
    outside = ["repo2", "repo-old/a", "repo/..", "repo/a/../../x", ""]
    refused = ["repo/out/x", "repo/out/../x", "repo/a/up/../x", "repo/deep/../../x", "in/a", "REPO/a", "repo/.. "]
    refused += ["repo/cafe\u0301/x", "repo/..\\x", "repo/%2e%2e/x", "repo/$NONE/..", "repo/\0"]
    cases = dict.fromkeys(inside, True) | dict.fromkeys(outside, False) | dict.fromkeys(refused)
    assert {path: answer(within, f"{tmp_path}/{path}", str(repo)) for path in cases} == cases
    assert [answer(within, path, str(repo)) for path in ("a", "~/a", f"file://{repo}", f"/{repo}", 1)] == [None] * 5
    assert within(f"{repo}/a", f"{tmp_path}/in/") and within(f"{tmp_path}/in/a", f"{tmp_path}/in")
    assert within(str(repo), "/")


def test_sql_reads_only():
    others = [
        "SELECT DATE_FORMAT(placed, '%Y'), GROUP_CONCAT(`id` SEPARATOR ',') FROM `orders` WHERE a = \"b\"",
        "SELECT DATE_SUB(CURDATE(), INTERVAL 7 DAY), TIMESTAMPDIFF(DAY, a, b) FROM orders",
        "SELECT TOP 5 [order id], DATEADD(day, -7, GETDATE()) FROM dbo.orders",
        "SELECT commit FROM builds",
        "SELECT sha AS commit FROM builds",
    ]
    reads = [*others, *(text for each in READS.values() for text in each)]
    cases = dict.fromkeys(reads, True) | dict.fromkeys(WRITES, False) | dict.fromkeys(AMBIGUOUS)
    assert [(text, got) for text, right in cases.items() if (got := answer(sql_reads_only, text)) is not right] == []


@pytest.mark.parametrize(
    ("name", "arguments", "cause"),
    [
        ("host", ["https://a.test/" + "a" * 16_384], "longer than 16,384"),
        ("domain", ["a" * 4_096 + "@a.test"], "longer than 4,096"),
        ("within", ["/" + "a" * 4_096, "/"], "longer than 4,096"),
        ("within", ["/a" * 129, "/"], "more than 128 parts"),
        ("sql_reads_only", ["SELECT 1" + " " * 32_768], "longer than 32,768"),
        ("sql_reads_only", ["SELECT 1" + ",1" * 2_000], "more than 4,000 tokens"),
        ("sql_reads_only", ["SELECT " + "(" * 21 + "1" + ")" * 21], "the limit is 16 levels"),
        ("sql_reads_only", ["SELECT " + "NOT " * 2_000 + "1"], "too deeply nested|cannot be parsed"),
        ("sql_reads_only", ["SELECT " + "struct(" * 20 + "1" + ")" * 20], "too deeply nested"),
        ("sql_reads_only", ["SELECT * FROM a" + " JOIN b" * 40], "too deeply nested"),
        ("sql_reads_only", ["SELECT " + "ARRAY[" * 20 + "1" + "]" * 20], "too deeply nested"),
    ],
)
def test_input_past_a_limit_is_refused(name, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        HELPERS[name](*arguments)


def test_the_sql_parser_is_not_imported_until_it_is_used():
    script = "import sys, swarmgate.guards.rules.helpers; sys.exit('sqlglot' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
