"""Files that are wrong, and what their author is told."""

from pathlib import Path

import pytest

from swarmgate.config.load import load_config
from swarmgate.errors import SwarmgateError

TOP = "connectors: {}\n"
CHILD = "connectors:\n  a:\n    command: x\n    "
WEB = "connectors:\n  a:\n    url: http://127.0.0.1:1\n    "


@pytest.fixture
def complaint(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(content):
        Path("swarmgate.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
        with pytest.raises(SwarmgateError) as raised:
            load_config()
        return str(raised.value).replace("swarmgate.yaml", "")

    return read


@pytest.mark.parametrize(
    ("content", "where", "meant"),
    [
        ("Connectors: {}", "1: Connectors", "connectors"),
        (TOP + "data-dir: x", "2: data-dir", "data_dir"),
        (TOP + "limits:\n  call_timout: 1s", "3: limits.call_timout", "call_timeout"),
        (TOP + "budget:\n  per_token:\n    request: 1", "4: budget.per_token.request", "requests"),
        (CHILD + "arg: [a]", "4: connectors.a.arg", "args"),
        (WEB + "header: {}", "4: connectors.a.header", "headers"),
        (WEB + "mask: {key: [a]}", "4: connectors.a.mask.key", "keys"),
        (CHILD + "tools:\n      verb:\n        hiden: true", "6: connectors.a.tools.verb.hiden", "hidden"),
        ("connectors:\n  url:\n    comand: x", "3: connectors.url.comand", "command"),
        ("connectors:\n  a:\n    serverUrl: x", "3: connectors.a.serverUrl", "url"),
        ("connectors:\n  command:\n    command: x\n    Env: {}", "4: connectors.command.Env", "env"),
    ],
)
def test_an_unknown_key_gets_its_line_and_the_nearest_valid_one(complaint, content, where, meant):
    assert complaint(content) == f":{where}: unknown key; did you mean {meant!r}?"


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("", "is empty"),
        ("# nothing yet\n", "is empty"),
        ("- a", "is not a mapping"),
        ("listen: 80", "connectors: is required"),
        (TOP + "auth: {zzz: 1}", "the keys here are: anonymous"),
        ('{"mcpServers": {"a": {"command": "x"}}}', ":1: mcpServers: unknown key; rename it to connectors"),
        (CHILD + "type: stdio", ":4: connectors.a.type: unknown key; remove it"),
        (CHILD + "url: http://127.0.0.1:1", ":2: connectors.a: a connector needs exactly one of: command, url"),
        ("connectors:\n  a:\n", "it has: no keys"),
        ("connectors:\n  a.b: {command: x}", ":2: connectors.a.b: a connector's name is"),
        ("connectors:\n  Gateway: {command: x}", "the gateway's own"),
        ("connectors: [a]", ":1: connectors: must be a mapping"),
        ("connectors:\n  a:\n    command: [x, y]\n    args: [[z]]", ":4: connectors.a.args[0]: must be one piece"),
        (CHILD + "args: -y x", ":4: connectors.a.args: must be a list"),
        (CHILD + "prefix: my", ":4: connectors.a.prefix: must be true or false"),
        (CHILD + "era: new", "must be 'modern' or 'legacy'"),
        (CHILD + "env: {A: '${API_KEY}'}", "written ${env:API_KEY} or ${secret:API_KEY}"),
        (CHILD + "args: [${env:A}]", "put a value that holds {name} or ${...} in quotes"),
        (CHILD + 'args: ["C:\\Users"]', "single quotes"),
        (CHILD + "args: [@scope/server]", "put the value in quotes"),
        (CHILD + "command: y", ":4: connectors.a.command: this key is already on line 3"),
        ("connectors:\n  a: &a {command: x, era: legacy}\n  b:\n    era: z\n    <<: *a", ":4: connectors.b.era"),
        ("connectors:\n\ta: {}", ":2: not valid YAML: found character '\\t' that cannot start any token; use spaces"),
        ("connectors:\n\xa0\xa0a: {}", "\\xa0"),
        ("listen:\xa080\n" + TOP, "line 1 holds a no-break"),
        ("```yaml\n" + TOP + "```", "remove Markdown's"),
        ('connectors: "a\n\n\n', "from line 1"),
        (TOP + "---\n" + TOP, "remove the --- line"),
        ((TOP + "# café").encode("cp1252"), "is not UTF-8"),
        (TOP + "budget: {window: 30}", ":2: budget.window: is not a duration"),
        (TOP + "budget: {window: 0s}", "more than zero"),
        (TOP + "budget: {requests: 0}", "must be greater than 0"),
        (TOP + "budget:\n  requests: 5,000", "must be a whole number"),
        (TOP + "limits: {request_size: 5m}", "is not a size"),
        (TOP + "listen: '::1'", "is not an address"),
        (TOP + "listen: 0.0.0.0:80\nauth: {anonymous: true}", "only when listen and public_url are on loopback"),
        (TOP + "data_dir: ${env:SWARMGATE_UNSET}", ":2: data_dir: the environment variable SWARMGATE_UNSET is not"),
        (TOP + "data_dir: ${secret:a}", "before the vault opens"),
        ("a: &a [*a]", "an alias contains itself"),
    ],
)
def test_a_mistake_is_named(complaint, content, said):
    assert said in complaint(content)


@pytest.mark.parametrize(
    "setting",
    [
        CHILD + "tools: {%s: {approve: true}}",
        CHILD + "tools: {t: {fixed: {%s: 1}}}",
        TOP + "\n\nrules: [{name: a, then: deny, tools: [%s]}]",
        TOP + "\n\nmask: {keys: [%s]}",
        TOP + "\n\nmask: {patterns: {badge: %s}}",
        TOP + "\n\ntraps: {canaries: [%s]}",
    ],
)
def test_a_pasted_character_cannot_switch_a_protection_off(complaint, setting):
    for pasted, cause in {
        "\u201cdelete_all\u201d": "curly quotes",
        "\u2018delete_all\u2019": "curly quotes",
        "\u201edelete_all\u201c": "curly quotes",
        "\xa0delete_all": "no-break or invisible space",
        "delete_all\xa0": "no-break or invisible space",
        "delete_\u200ball": "no-break or invisible space",
        "delete_all\u3000": "no-break or invisible space",
    }.items():
        said = complaint(setting % pasted)
        assert said.startswith(":4: ") and cause in said


@pytest.mark.parametrize(
    "content",
    [
        WEB + "headers: {Authorization:Bearer hunter2}",
        WEB + "headers: Bearer hunter2",
        WEB + "token: hunter2",
        CHILD + "env: {KEY=hunter2}",
        CHILD + "env: [KEY=hunter2]",
        CHILD + "env: {KEY: *hunter2}",
        CHILD + "env: {KEY: !hunter2 }",
        CHILD + "env: {KEY: !hunter2!x }",
        CHILD + "env: {KEY: 'a${hunter2}'}",
        CHILD + "env: {KEY: '${KEY:hunter2}'}",
        CHILD + 'env: {KEY: "hunter2}',
        "connectors: {a: {token:hunter2}}",
        "connectors: {a: {url: 'ftp://me:hunter2@host'}}",
        TOP + "public_url: https://me:hunter2@host",
        TOP + "public_url: https://[hunter2]",
        TOP + "listen: ${env:KEY}",
        TOP + "budget: {window: '${env:KEY}'}",
    ],
)
def test_no_error_quotes_a_credential(complaint, content, monkeypatch):
    monkeypatch.setenv("KEY", "hunter2")
    assert "hunter2" not in complaint(content)


def test_mistakes_come_together_in_the_order_of_the_file(complaint):
    said = complaint("limits: {children: x}\nlistn: 1\n" + CHILD + "era: x")
    assert [line.split(":")[1] for line in said.splitlines()] == ["1", "2", "6"]


def test_a_file_past_a_limit_is_refused(complaint):
    assert "larger than 1MB" in complaint("#" * 1024**2 + "\n")
    assert "nests too deeply" in complaint("- " * 2000)
    for level in ("k{n}: &k{n} [*k{m}, *k{m}]\n", "k{n}: &k{n} {{<<: [*k{m}, *k{m}]}}\n"):
        bomb = "k0: &k0 {a: b}\n" + "".join(level.format(n=n + 1, m=n) for n in range(40))
        assert "more than 100,000 values" in complaint(bomb)
