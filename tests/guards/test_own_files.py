"""Real local servers that can see the gateway's own files."""

import os
import subprocess

import pytest
from mcp.types import ListRootsResult, Root

from swarmgate.guards.own_files.arguments import paths_in, takes_whole_folders
from tests.support.gateway import Project, code_of, text_of, write_config
from tests.support.outside import npm_server, python_server


@pytest.fixture
def serve(tmp_path, stack, monkeypatch):
    """The gateway lives in `home/café`, and the master key in `home/.config`."""
    (folder := tmp_path / "home/café").mkdir(parents=True)
    monkeypatch.setenv("HOME", str(folder.parent))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    monkeypatch.delenv("SWARMGATE_MASTER_KEY")

    def start(connectors):
        write_config(folder, connectors)
        return stack.enter_async_context(Project(folder).run())

    return start


async def test_no_spelling_of_a_path_reaches_them_and_all_else_works(serve, tmp_path):
    home = tmp_path / "home"
    running = await serve({"files": npm_server("filesystem", home) | {"cwd": "/"}})
    wire, config = await running.wire(), running.folder / "swarmgate.yaml"
    before = config.read_text()
    (home / "link").symlink_to(running.folder / ".swarmgate")
    (home / "dangling").symlink_to(running.folder / ".swarmgate/new")
    os.link(config, home / "hard")
    key = next(home.rglob("master.key")).relative_to(home)
    for path in (
        *(str(config), config.as_uri(), f"file://localhost{config}", f" {config} ", f"~/{key}", str(key)),
        *("café/swarmgate.yaml", "cafe\u0301/swarmgate.yaml", "café/no/../swarmgate.yaml", "no/../" * 900 + "hard"),
        *("café/.swarmgate/", "link/records.db", "link/../swarmgate.yaml", "link/a/b", "dangling", "hard"),
        *(str(key.with_name("last-gateway")), "café/swarmgate.lock"),
    ):
        for tool, arguments in (
            ("read_text_file", {"path": path}),
            ("read_multiple_files", {"paths": ["other.txt", path]}),
            ("write_file", {"path": path, "content": "connectors: {}"}),
            ("move_file", {"source": "other.txt", "destination": path}),
        ):
            assert code_of(await wire.call(f"files__{tool}", arguments)) == "FORBIDDEN", (tool, path)
    for folder in ("café", ".config", str(home)):
        refused = await wire.call("files__move_file", {"source": folder, "destination": "elsewhere"})
        assert "is a folder that holds the gateway" in text_of(refused)
    assert config.read_text() == before

    for tool, arguments in (
        ("list_directory", {"path": "café"}),
        ("create_directory", {"path": "café"}),
        ("search_files", {"path": ".", "pattern": "café/swarmgate.yaml", "excludePatterns": ["café/.swarmgate"]}),
        ("write_file", {"path": "café/.gitignore", "content": "café/.swarmgate"}),
        ("edit_file", {"path": "café/.gitignore", "edits": [{"oldText": "café/.swarmgate", "newText": str(config)}]}),
        ("write_file", {"path": "café/swarmgate.yaml.md", "content": "Edit swarmgate.yaml by hand."}),
        ("move_file", {"source": "café/swarmgate.yaml.md", "destination": "swarmgate.yaml"}),
    ):
        assert not (result := await wire.call(f"files__{tool}", arguments)).get("isError"), result


async def test_a_relative_path_is_judged_against_the_clients_roots(serve, tmp_path):
    running = await serve({"files": npm_server("filesystem") | {"cwd": "/", "roots": "caller"}})

    async def roots(context):
        return ListRootsResult(roots=[Root(uri=running.folder.as_uri())])

    async with running.client("legacy", list_roots_callback=roots) as client:
        for _ in range(2):  # The first call starts the child.
            assert code_of(await client.call_tool("files__read_text_file", {"path": "swarmgate.yaml"})) == "FORBIDDEN"


async def test_notes_may_name_them_and_a_repository_may_hold_them(serve, tmp_path):
    memory = npm_server("memory") | {"env": {"MEMORY_FILE_PATH": str(tmp_path / "memory.jsonl")}}
    git = {"command": python_server("mcp-server-git", "mcp-server-git==2026.10.19"), "cwd": "/"}
    running = await serve({"memory": memory, "git": git})
    subprocess.run(["git", "init", "-q", running.folder], check=True)
    wire, repository = await running.wire(), {"repo_path": str(running.folder)}
    entity = {"name": "swarmgate.yaml", "entityType": "file", "observations": ["./swarmgate.yaml", ".swarmgate"]}
    for tool, arguments in (
        ("memory__create_entities", {"entities": [entity]}),
        ("memory__create_relations", {"relations": [{"from": "swarmgate.yaml", "to": "x", "relationType": "is"}]}),
        ("memory__delete_entities", {"entityNames": ["swarmgate.yaml", "."]}),
        ("git__git_status", repository),
    ):
        assert not (result := await wire.call(tool, arguments)).get("isError"), result
    assert code_of(await wire.call("git__git_add", repository | {"files": [".swarmgate/records.db"]})) == "FORBIDDEN"


@pytest.mark.parametrize(
    ("tool", "arguments", "paths"),
    [
        ("push", {"files": [{"name": "a", "content": "b"}]}, {"a", "name", "content"}),
        ("apply", {"steps": [{"options": {"outputFile": "a", "label": "b"}}]}, {"a"}),
        ("apply", {"files": {"a.txt": {"text": "b"}}}, {"a.txt", "text"}),
        ("open", {"what": "./a", "other": "b", "file_content": "./c"}, {"./a"}),
        ("read_file", {"name": "a"}, {"a"}),
        ("read", {"paths": '["a"]'}, {'["a"]', "a"}),
    ],
)
def test_which_arguments_are_paths(tool, arguments, paths):
    assert {each.value for each in paths_in(tool, arguments)} == paths


def test_an_argument_can_say_that_a_folder_is_deleted():
    assert takes_whole_folders("manage", {"steps": [{"action": "deleteTree"}]})
    assert not takes_whole_folders("manage", {"action": "list", "note": "delete"})
