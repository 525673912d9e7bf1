"""Files that are right, however they were saved."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from swarmgate.config.load import load_config
from swarmgate.config.references import fill
from swarmgate.config.units import parse_duration, parse_size, show_duration
from tests.masking.work import count_lines

CLEAN = """\
listen: 127.0.0.1:9000
connectors:
  files:
    command: npx
    args: [-y, café]
    sharing: agent
    mask: secrets
    prefix: false
limits:
  call_timeout: 90s
  request_size: 2MB
"""


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "swarmgate.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_config(tmp_path / "swarmgate.yaml")

    return read


SAVED = {
    "clean": CLEAN,
    "bom": CLEAN.encode("utf-8-sig"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "utf-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "comments": "# ours\n---\n" + CLEAN.replace("\n", "  # why\n\n"),
    "no final newline": CLEAN.strip(),
    "case": CLEAN.replace("agent", "Agent").replace("secrets", "SECRETS").replace("false", "No").replace("MB", " mb"),
    "commented-out section": CLEAN + "budget:\n#  requests: 5\n",
}


@pytest.mark.parametrize("how", SAVED)
def test_a_file_reads_the_same_however_it_was_saved(read, how):
    config = read(SAVED[how])
    files = config.connectors["files"]
    assert (files.args, files.sharing, files.mask.mode, files.prefix) == (("-y", "café"), "agent", "secrets", False)
    assert (config.listen.port, config.limits.call_timeout, config.limits.request_size) == (9000, 90, 2 * 1024**2)


def test_values_reach_a_child_as_they_were_typed(read):
    config = read("connectors: {7: {command: x, args: [007, 1.10, no, 2026-01-01, 1e3, =], env: {A: True}}}")
    assert config.connectors["7"].args == ("007", "1.10", "no", "2026-01-01", "1e3", "=")
    assert config.connectors["7"].env == {"A": "True"}


def test_typographic_characters_stay_in_quotes_and_in_prose(read):
    config = read("""
connectors: {a: {command: x, args: ["\u201ca\xa0b\u201d", l\u2019eau, \u201ca\u201d or \u201cb\u201d]}}
rules: [{name: a, then: deny, message: \u201cAsk\xa0first\u201d}]
""")
    assert config.connectors["a"].args == ("\u201ca\xa0b\u201d", "l\u2019eau", "\u201ca\u201d or \u201cb\u201d")
    assert config.rules[0].message == "\u201cAsk\xa0first\u201d"


def test_the_rule_of_a_tool_costs_the_same_however_many_other_tools_have_one(read):
    def lines(tools):
        rules = ", ".join(f"t{number}: {{approve: true}}" for number in range(tools))
        connector = read(f"connectors: {{a: {{command: x, tools: {{{rules}, 't[1]': {{price: 2}}}}}}}}").connectors["a"]
        assert (connector.rule_for("t1").approve, connector.rule_for("t1").price) == (True, 2)
        return count_lines(lambda: connector.rule_for("t1"))

    assert lines(100) == lines(10)


def test_own_keys_win_over_merges_and_earlier_merges_over_later(read):
    config = read("""
connectors:
  a: &a {command: a, era: legacy, prefix: false}
  b: &b {command: b, era: modern, concurrent: true}
  c: {command: c, <<: [*a, *b]}
""")
    merged = config.connectors["c"]
    assert (merged.command, merged.era, merged.prefix, merged.concurrent) == ("c", "legacy", False, True)


def test_variables_fill_settings_at_once_and_credentials_on_the_way_out(read, monkeypatch):
    monkeypatch.setenv("PORT", "9001")
    config = read("""
listen: 127.0.0.1:${env:PORT}
connectors:
  a:
    url: http://127.0.0.1:${env:UNSET}/mcp
    headers: {Authorization: "Bearer ${secret:key} ${env:PORT} $${literal}"}
""")
    assert config.listen.port == 9001
    assert fill(config.connectors["a"].headers["Authorization"], {"key": "k"}.get) == "Bearer k 9001 ${literal}"


def test_paths_are_relative_to_the_file_that_the_variable_names(read, tmp_path, monkeypatch):
    read("connectors: {}\ndata_dir: state")
    monkeypatch.setenv("SWARMGATE_CONFIG", str(tmp_path / "swarmgate.yaml"))
    config = load_config()
    assert config.path(config.data_dir) == tmp_path / "state"


def test_an_exact_rule_wins_and_then_the_later_glob(read):
    rules = "{get_a: {timeout: 1s}, '*': {timeout: 2s, verb: action}, 'get_*': {timeout: 3s}}"
    connector = read(f"connectors: {{a: {{command: x, tools: {rules}}}}}").connectors["a"]
    assert [connector.rule_for(name).timeout for name in ("get_a", "get_b", "set")] == [1, 3, 2]
    assert connector.rule_for("get_a").verb == "action"


@pytest.mark.parametrize(("written", "shown"), [("8787", "127.0.0.1:8787"), ('"[::1]:80"', "[::1]:80")])
def test_addresses(read, written, shown):
    assert str(read(f"connectors: {{}}\nlisten: {written}").listen) == shown


def test_units():
    assert [parse_duration(each) for each in ("250ms", "1.5m", " 24 H", "7d")] == [0.25, 90, 86400, 604800]
    assert [parse_size(each) for each in ("10b", "1.5KB", "1MiB", "0.1b")] == [10, 1536, 1024**2, 1]


@given(st.integers(1, 999_999))
def test_a_shown_duration_reads_back(seconds):
    assert parse_duration(show_duration(seconds)) == seconds
