"""`add`, `remove`, and the gateway that commands use in a folder without a configuration."""

from pathlib import Path

import pytest

from swarmgate.errors import SwarmgateError
from swarmgate.onboarding.last_gateway import remember
from tests.onboarding.conftest import connectors, here, run, save, vault  # noqa: F401

pytestmark = pytest.mark.usefixtures("here")

FILE = Path("swarmgate.yaml")
COMMENTED = """\
# Our gateway.
connectors:   # keep these sorted
  # The clock.
  time:
    command: uvx  # from PyPI
    args:
      - mcp-server-time

  # The wiki.
  wiki: {url: "https://wiki.example.com/mcp"}
# Limits follow.
limits: {children: 9}
"""
JSON = '{"connectors": {"time": {"command": "uvx"}, "wiki": {"url": "https://wiki.example.com/mcp"}}}'
KEY = "ghp_" + "a1B2c3D4e5" * 3 + "f6G7h8"


@pytest.fixture
def swarmgate(request):
    return request.getfixturevalue("run")


@pytest.mark.parametrize("windows", [False, True])
@pytest.mark.parametrize("text", [COMMENTED, COMMENTED.replace("\n", "\r"), JSON, "connectors: {}  # none yet\n"])
def test_remove_undoes_add_to_the_byte(swarmgate, text, windows):
    before = save(FILE, text, windows).read_bytes()
    swarmgate("add", "files", "--", "npx", "-y", "@modelcontextprotocol/server-filesystem", "/srv")
    assert connectors()["files"]["receipts"]
    swarmgate("remove", "files")
    assert FILE.read_bytes() == before


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_a_file_from_powershell_stays_in_utf_16(swarmgate, encoding):
    FILE.write_bytes(before := ("\ufeff" + COMMENTED.replace("\n", "\r\n")).encode(encoding))
    swarmgate("add", "menu", "--", "serve", "café")
    assert connectors()["menu"]["args"] == ["café"]
    assert "  menu:\r\n" in FILE.read_bytes().decode(encoding)
    swarmgate("remove", "menu")
    assert FILE.read_bytes() == before


def test_remove_keeps_the_comments_around_a_connector(swarmgate):
    save(FILE, COMMENTED)
    swarmgate("remove", "wiki")
    swarmgate("remove", "time")
    assert [line.strip() for line in FILE.read_text().splitlines() if line] == [
        "# Our gateway.",
        "connectors: {}   # keep these sorted",
        "# The clock.",
        "# The wiki.",
        "# Limits follow.",
        "limits: {children: 9}",
    ]


def test_credentials_go_to_the_vault_and_outlast_their_connector(swarmgate):
    said = swarmgate("add", "hub", "-e", f"GITHUB_TOKEN={KEY}", "-e", "ORG=${ORG}", "--", "hub-server", "-e", "x")
    said += swarmgate("add", "api", "https://api.example.com/mcp", "-H", "Authorization: Bearer open-sesame-1")
    assert connectors()["hub"]["env"] == {"GITHUB_TOKEN": "${secret:hub.GITHUB_TOKEN}", "ORG": "${env:ORG}"}
    assert connectors()["hub"]["args"] == ["-e", "x"]
    assert not any(each in said + FILE.read_text() for each in (KEY, "open-sesame-1"))
    assert "swarmgate secret delete hub.GITHUB_TOKEN" in swarmgate("remove", "hub")
    assert sorted(vault().values()) == [KEY, "open-sesame-1"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["add", "a", "other"], "has a connector named a"),
        (["add", "My Server", "x"], "Cannot add 'My Server'"),
        (["add", "c", "x", "-e", KEY], "NAME=VALUE"),
        (["add", "c", "example.com/mcp", "-H", "A: b"], "--header is for a URL"),
        (["remove", "c"], "The connectors are: a, b"),
        (["remove", "a"], "YAML anchor"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(swarmgate, words, cause):
    save(FILE, text := "connectors:\n  a: &same\n    command: x\n  b: *same\n")
    with pytest.raises(SwarmgateError, match=cause):
        swarmgate(*words)
    assert FILE.read_text() == text


def test_elsewhere_commands_use_the_last_gateway_and_say_so(swarmgate, tmp_path):
    remember(last := save(tmp_path / "gateway/swarmgate.yaml", COMMENTED))
    assert swarmgate("add", "notes", "--", "notes-server", ".").count(f"Using {last}") == 1
    assert str(Path.cwd()) in last.read_text()
    for words in (["-c", FILE, "status"], ["restore", last]):
        with pytest.raises(SwarmgateError, match="There is no swarmgate"):
            swarmgate(*words)
    swarmgate("init", "--from", save(tmp_path / "mcp.json", '{"mcpServers": {"own": {"command": "x"}}}'))
    assert list(connectors()) == ["own"]
    assert "Using" not in swarmgate("status")
