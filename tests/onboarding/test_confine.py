"""What `init --confine` and `add --confine` write. tests/confinement/test_real_servers.py runs the result."""

import json
import subprocess

import pytest

from swarmgate.config.load import load_config
from swarmgate.onboarding import sandboxes
from swarmgate.onboarding.plan import connector_for
from swarmgate.onboarding.setups import servers_in
from swarmgate.onboarding.yaml_text import SandboxEdits
from tests.onboarding.conftest import connectors, save

FILES = ("npx", "-y", "@modelcontextprotocol/server-filesystem")
MEMORY = "node_modules/@modelcontextprotocol/server-memory/dist"
EXISTING = """\
# My gateway.
connectors:
  clock:  # Mine.
    command: uvx
    args:
      - mcp-server-time  # The last.
    # About the mask.
    mask: secrets
  web: {command: uvx, args: [mcp-server-fetch]}
  own: {command: ./own}
  kept: {command: uvx, args: [mcp-server-fetch], sandbox: {network: [example.com]}}
"""


def sandbox_of(name):
    return connectors()[name].get("sandbox")


@pytest.mark.parametrize("windows", [False, True])
def test_an_existing_file_gains_only_sandboxes(run, here, windows):
    file = save(here.folder / "swarmgate.yaml", EXISTING, windows)
    assert "clock, web. To confine them: swarmgate init --confine" in run("init")
    said = run("init", "--confine")
    wanted = EXISTING.replace("last.\n", "last.\n    sandbox: {}\n")
    wanted = wanted.replace("web: {", 'web: {env: {PATH: "/var/empty"}, sandbox: {network: ["*"]}, ')
    assert file.read_bytes() == save(here.folder / "wanted", wanted, windows).read_bytes()
    assert "web: confined to its own program; reaching any public host\n" in said
    assert "own: not confined: its needs are not known" in said
    assert "No change" in run("init", "--confine") and "--confine" not in run("init")


def test_a_folder_that_holds_the_program_of_another_is_not_listed(run, here):
    (here.folder / "code").mkdir()
    servers = {"files": {"command": FILES[0], "args": [*FILES[1:], "code"]}, "own": {"command": "./code/own"}}
    save(here.folder / "swarmgate.yaml", json.dumps({"connectors": servers}))
    assert "would let it change what own runs" in run("init", "--confine")
    assert sandbox_of("files") is None


@pytest.mark.parametrize(
    ("package", "is_confined"), [("unknown", False), ("@modelcontextprotocol/server-memory", True)]
)
def test_the_agents_folder_is_listed_only_if_each_npx_in_it_is_confined(run, here, package, is_confined):
    servers = {"files": {"args": [*FILES[1:], "."]}, "other": {"args": ["-y", package]}}
    servers = {name: {"command": "npx", "cwd": "caller", **each} for name, each in servers.items()}
    save(here.folder / "swarmgate.yaml", json.dumps({"connectors": servers}))
    assert ("give other a sandbox or another cwd" in run("init", "--confine")) is not is_confined
    assert sandbox_of("files") == ({"write": ["caller"]} if is_confined else None)


def test_a_json_file_stays_json_and_an_anchor_is_left_alone(run, here):
    file = save(here.folder / "swarmgate.yaml", json.dumps({"connectors": {"a": {"command": "mcp-server-fetch"}}}))
    run("init", "--confine")
    assert json.loads(file.read_text())["connectors"]["a"]["sandbox"] == {"network": ["*"]}
    save(file, text := "connectors:\n  a: &a {command: mcp-server-time}\n  b: {<<: *a, command: other}\n")
    assert "a: not confined: it is shared by a YAML anchor" in run("init", "--confine")
    assert file.read_text() == text


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        ((*FILES, "."), "would expose the configuration"),
        ((*FILES, "~"), "home folder"),
        ((*FILES, "missing"), "does not exist"),
        ((*FILES, "${secret:folder}"), "is a secret"),
        (("uvx", "mcp-server-git"), "name one with --repository"),
        (("uvx", "mcp-server-sqlite"), "a folder of its own"),
        (("uvx", "mcp-server-fetch", "--allow-private-ips"), "private hosts"),
        (("uvx", "--with-editable", ".", "mcp-server-time"), "option --with-editable"),
        (("uv", "run", "mcp-server-time"), "uv sync"),
        (("docker", "run", "-i", "mcp/memory"), "not known"),
    ],
)
def test_a_sandbox_that_would_not_work_is_not_written(run, here, words, reason):
    save(here.folder / "notes.txt", "")
    said = run("add", "one", "--confine", "--", *words)
    assert "one: not confined: " in said and reason in said and sandbox_of("one") is None


@pytest.mark.parametrize("rest", ["    env:\n      TZ: UTC\n", "    # Why.\n    cwd: caller\n", ""])
def test_a_sandbox_follows_an_argument_that_is_a_block_of_text(rest):
    start = "connectors:\n  time:\n    command: uvx\n    args:\n      - >-\n        mcp-server-time\n"
    with (edits := SandboxEdits(start + rest)).adding("time", {}, {}):
        pass
    assert edits.text() == f"{start}    sandbox: {{}}\n{rest}"


def test_servers_that_cannot_be_edited_do_not_hold_up_the_others(run, here):
    text = f"""connectors:
  base: &base {{command: ./own, env: &env {{A: b}}, args: &args [x]}}
  merged: {{<<: *base, command: mcp-server-time}}
  inherits: {{<<: *base, command: mcp-server-fetch}}
  aliased: {{command: mcp-server-fetch, env: *env}}
  extends:
    command: mcp-server-fetch
    env: {{<<: *env}}
  shared: {{command: npx, args: ["{FILES[2]}"], roots: caller, sharing: shared}}
"""
    save(here.folder / "swarmgate.yaml", text)
    said = run("init", "--confine")
    assert [name for name in connectors() if sandbox_of(name) is not None] == ["merged", "extends"]
    assert connectors()["extends"]["env"] == {"A": "b", "PATH": "/var/empty"}
    assert connectors()["base"]["env"] == {"A": "b"} and said.count("shared by a YAML anchor") == 2
    assert "shared: not confined: sandbox: caller gives each agent its own child" in said


def test_a_machine_that_cannot_enforce_gets_no_sandbox_and_no_offer(run, monkeypatch):
    monkeypatch.setattr(sandboxes, "why_not_enforceable", lambda network=False: "the kernel is too old")
    assert "not confined: the kernel is too old" in run("add", "one", "--confine", "--", "uvx", "mcp-server-time")
    assert sandbox_of("one") is None and "--confine" not in run("init")


def test_the_agents_folder_is_written_unless_it_would_hold_the_configuration(run, here):
    run("add", "one", "--confine", "--cwd", "caller", "--", *FILES, ".")
    assert sandbox_of("one") == {"write": ["caller"]}
    (here.folder / ".git").mkdir()
    assert "would expose the configuration" in run("add", "two", "--confine", "--cwd", "caller", "--", *FILES, ".")


def test_a_server_that_would_write_its_own_program_is_not_confined(run, home):
    script = save(home / "code/node_modules/@modelcontextprotocol/server-filesystem/dist/index.js", "")
    assert "its own program lies in" in run("add", "one", "--confine", "--", "node", script, home / "code")


def test_a_confined_connector_is_still_known_as_the_clients_server(run, here):
    file = save(here.folder / "mcp.json", json.dumps({"mcpServers": {"web": {"command": "mcp-server-fetch"}}}))
    run("init", "--confine", "--from", file)
    assert connector_for(servers_in(file)[0], load_config(), ["web"]) == "web" and sandbox_of("web")


def test_git_keeps_the_users_name(run, home):
    save(home / ".gitconfig", "[user]\nname = Größe Team\nemail = team@example.com\n")
    subprocess.run(["git", "init", "-q", home / "code"], check=True)
    run("add", "git", "--confine", "-e", "A=b", "--", "uvx", "mcp-server-git", "--repository=~/code")
    assert sandbox_of("git") == {"write": [str(home / "code")]}
    assert connectors()["git"]["env"].items() > {"A": "b", "GIT_COMMITTER_NAME": "Größe Team"}.items()


@pytest.mark.parametrize(("file", "env"), [("memory.json", ()), ("own.jsonl", ("-e", "MEMORY_FILE_PATH=own.jsonl"))])
def test_a_graph_among_the_servers_code_is_copied_and_never_overwritten(run, home, file, env):
    old = save(home / MEMORY / file, "graph")
    add = ("add", "memory", "--confine", *env, "--", "node", save(home / MEMORY / "index.js", ""))
    run(*add)
    new = load_config().path(connectors()["memory"]["env"]["MEMORY_FILE_PATH"])
    assert new.read_text() == old.read_text() == "graph" and sandbox_of("memory") == {"write": [str(new.parent)]}
    new.write_text("grown")
    run("remove", "memory")
    run(*add)
    assert new.read_text() == "grown" and sandbox_of("memory")
