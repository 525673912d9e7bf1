"""`swarmgate init`, on files as their clients and users write them."""

import json
import re

import pytest

from swarmgate.config.references import fill
from swarmgate.errors import SwarmgateError
from swarmgate.onboarding.clients import client_named
from swarmgate.onboarding.yaml_text import with_login
from tests.onboarding.conftest import connectors, save, vault

CALLER = {"cwd": "caller", "inherit_env": "caller"}
DESKTOP = """{
  "theme": "dark",
  "mcpServers": {
    "Équipe Notes": {"command": "uvx", "args": ["./notes", "Mes Pièces/été"],
                     "env": {"NOTES_API_TOKEN": "invented-0987654321", "NOTES_BOOK": "sales", "PORT": 8080}}
  }
}
"""
VSCODE = """// Shared by the team
{
  "inputs": [{"id": "desk-pass", "type": "promptString", "password": true}, {"id": "zone", "default": "eu"}],
  "servers": {
    /* a "quoted" remark, } */
    "desk": {"type": "http", "url": "http://127.0.0.1:1//${input:zone}",
             "headers": {"Authorization": "Bearer ${input:desk-pass}",},},
    "stock": {"type": "stdio", "command": "node", "args": ["${workspaceFolder}/stock.js",], "env": {"U": "${env:U}"}},
  },
}
"""
CURSOR = """{"mcpServers": {
  "feed": {"url": "http://127.0.0.1:1/sse"},
  "find": {"type": "streamable-http", "url": "http://127.0.0.1:1/mcp", "headers": {"X-Api-Key": "${FIND_KEY}"}},
  "retired": {"command": "node", "disabled": true}
}}
"""
CODEX = """model = "any"

[mcp_servers.manual]
command = "node"
args = ["${as typed}"]
cwd = "/srv/manual"
env_vars = ["EDITOR"]
enabled_tools = ["read", "drop"]
disabled_tools = ["drop"]

[mcp_servers.bugs]
url = "http://127.0.0.1:1/mcp"
bearer_token_env_var = "BUGS_TOKEN"

[mcp_servers.off]
command = "node"
enabled = false
"""


@pytest.mark.parametrize("windows", [False, True], ids=["plain", "bom-crlf"])
def test_every_clients_servers_are_found_and_a_second_run_changes_nothing(run, here, windows):
    texts = {"claude-desktop": DESKTOP, "vscode": VSCODE, "cursor": CURSOR, "codex": CODEX}
    sources = [save(client_named(name).file, text, windows) for name, text in texts.items()]
    private = {str(here.folder): {"mcpServers": {"mine": {"command": "a"}}}, "/b": {"mcpServers": {"not": {}}}}
    save(client_named("claude-code").file, json.dumps({"projects": private}), windows)
    before = [path.read_bytes() for path in sources]

    said = run("init")

    assert connectors() == {
        "equipe-notes": {
            "command": "uvx",
            "args": ["./notes", "Mes Pièces/été"],
            "env": {"NOTES_API_TOKEN": "${secret:equipe-notes.NOTES_API_TOKEN}", "NOTES_BOOK": "sales", "PORT": "8080"},
        },
        "mine": {"command": "a", "projects": [str(here.folder)]} | CALLER,
        "desk": {"url": "http://127.0.0.1:1//eu", "headers": {"Authorization": "Bearer ${secret:desk-pass}"}},
        "stock": {"command": "node", "args": ["./stock.js"], "env": {"U": "${env:U}"}} | CALLER,
        "feed": {"url": "http://127.0.0.1:1/sse"},
        "find": {"url": "http://127.0.0.1:1/mcp", "headers": {"X-Api-Key": "${env:FIND_KEY}"}},
        "manual": {
            "command": "node",
            "args": ["$${as typed}"],
            "cwd": "/srv/manual",
            "inherit_env": "caller",
            "tools": {"*": {"hidden": True}, "read": {"hidden": False}, "drop": {"hidden": True}},
        },
        "bugs": {"url": "http://127.0.0.1:1/mcp", "headers": {"Authorization": "Bearer ${env:BUGS_TOKEN}"}},
    }
    assert "swarmgate secret set desk-pass" in said and "invented" not in said
    assert "retired: skipped: it is disabled" in said and "off: skipped: it is disabled" in said
    written = (here.folder / "swarmgate.yaml").read_bytes()
    assert run("init").count("has it already") == 8
    assert (here.folder / "swarmgate.yaml").read_bytes() == written
    assert vault() == {"equipe-notes.NOTES_API_TOKEN": "invented-0987654321"}
    assert [path.read_bytes() for path in sources] == before


def from_servers(run, here, **servers):
    return run("init", "--from", save(here.folder / "client.json", json.dumps({"mcpServers": servers})))


def test_credentials_leave_the_file_wherever_they_stand_and_ordinary_values_stay(run, here):
    ordinary = {
        "SORT_KEY": "created_at",
        "TOKEN_URL": "https://a.example",
        "SSH_KEY": "~/.ssh/id",
        "MAX_TOKENS": "100000",
    }
    save(here.folder / ".env", "export DB_PASSWORD='from a ${file}'\n", windows=True)
    args = ["--api-key", "hush-one", "--token=hush-two", "postgres://ann:hush3@db/x", "--header", "X-Key:${OWN}"]
    env = ordinary | {"OWN": "mine", "EXTRA": '{"Authorization": "Bearer hush-four"}', "PIN_KEY": "1234"}
    said = from_servers(
        run,
        here,
        a={"command": "x", "args": args, "env": env, "envFile": ".env"},
        b={
            "url": "http://127.0.0.1:1/?page=first-one&api_key=hush%2Ffive",
            "headers": {"authorization": "Bearer hush-six"},
        },
    )
    assert vault() == {
        "a.api-key": "hush-one",
        "a.token": "hush-two",
        "a.login": "ann:hush3@",
        "a.EXTRA": env["EXTRA"],
        "a.DB_PASSWORD": "from a ${file}",
        "b.api_key": "hush/five",
        "b.authorization": "hush-six",
    }
    a, b = connectors().values()
    assert a["env"].items() >= ordinary.items() and a["args"][2:] == [
        "--token=${secret:a.token}",
        "postgres://${secret:a.login}db/x",
        "--header",
        "X-Key:$${OWN}",
    ]
    assert b["url"] == "http://127.0.0.1:1/?page=first-one&api_key=${secret:b.api_key}"
    assert b["headers"] == {"authorization": "Bearer ${secret:b.authorization}"}
    assert "hush" not in said + (here.folder / "swarmgate.yaml").read_text() and "PIN_KEY is too short" in said


def test_a_value_that_looks_random_leaves_the_file_and_whatever_stays_is_named(run, here):
    key, digits, uuid = (
        "hushQ7xK2mP9vL4nR8sT1wZ6",
        "5f3a9c1e7b2d4f6a8c0e1b3d5a7f9c2e",
        "5f3a9c1e-7b2d-4f6a-8c0e-1b3d5a7f9c2e",
    )
    ordinary = ["Qwen2-72B-Instruct-Q4_K_M", "QuarterlySalesReport2026", f"img@sha256:{digits}", f"--team-id={uuid}"]
    env = {"ACME": f"{key}/+==", "RPC": f"https://rpc.example/v2/{key}", "STEAM_KEY": "hush-one", "LICENCE": uuid}
    stay = {"PAGE_ID": digits, "DOOR": "open sesame", "API_KEY": "half-${HOME}"}
    said = from_servers(
        run,
        here,
        a={"command": "x", "args": [*ordinary, digits, "-e", f"ACME={key}"], "env": env | stay},
        b={
            "url": f"https://b.example/s/{key}==/mcp?profile={key}&rootId={uuid}",
            "headers": {"X-Acme": f"Token {key}"},
        },
    )
    assert vault() == {f"a.{name}": value for name, value in env.items() if name != "RPC"} | {
        "a.RPC.path": key,
        "a.argument": digits,
        "a.ACME-2": key,
        "b.path": f"{key}==",
        "b.profile": key,
        "b.X-Acme": key,
    }
    a, b = connectors().values()
    assert a["args"] == [*ordinary, "${secret:a.argument}", "-e", "ACME=${secret:a.ACME-2}"]
    assert b["url"] == f"https://b.example/s/${{secret:b.path}}/mcp?profile=${{secret:b.profile}}&rootId={uuid}"
    assert "hush" not in said + (here.folder / "swarmgate.yaml").read_text()
    assert re.findall("in plain text: (.*)", said) == ["RPC, PAGE_ID, DOOR, API_KEY"] and "sesame" not in said


@pytest.mark.parametrize(
    ("written", "secrets"),
    [
        ("postgres://app:hush-one@db:5432/shop?sslmode=require", ["hush-one"]),
        ("postgres://postgres:postgres@localhost/postgres", ["postgres"]),
        ("mongodb+srv://app:hush%40%2Fone@c0.example/?w=majority", ["hush%40%2Fone"]),
        ("mysql://app:hush@one$@db/shop", ["hush@one$"]),
        ("postgres://app:p@hush/word@db/shop", ["p@hush/word"]),
        ("postgres://app:first-part@hush.io/x;y@db/shop?user=me@corp", ["first-part@hush.io/x;y"]),
        ("mysql://app:first-part@hush#2@db/shop", ["first-part@hush#2"]),
        ("mysql://app:first-part@hush?2@db/shop", ["first-part@hush?2"]),
        ("mysql://app:first-part@hush'2@db/shop", ["first-part@hush'2"]),
        ("postgres://app:12/hush,3@db/shop", ["12/hush,3"]),
        ('postgres://app:hush"one@db/shop', ['hush"one']),
        ("mysql://app:p@/w@db/shop", ["app:p@/w@"]),
        ("https://app:p@hush/word@git.example/@team/a.git", ["p@hush/word"]),
        ("https://app:hush-one@a.example/users/@me", ["hush-one"]),
        ("amqp://a:hush-one@one/,amqp://a:hush/two@two/", ["hush-one", "hush/two"]),
        ("http://localhost:5173/@vite/client", []),
        ("https://app:first-part@hush/word@gitea/a.git", ["first-part@hush/word"]),
        ("git+ssh://git@git.example:team/tool.git@v1.2", []),
        ("file://C:/tool/node_modules/@team/tool", []),
        ("http://[::1]:80/@team.tool", []),
        ("jdbc:sqlserver://db.example:1433;user=app@shop", []),
        ("redis://:hush-one@cache:6379/0", ["hush-one"]),
        ("amqp://guest:guest@queue/", ["guest:guest@"]),
        ("jdbc:postgresql://db/shop?user=app&password=hush+one", ["hush+one"]),
        ("https://app:hush-one@a.example/?page=first-one&token=hush-two", ["hush-one", "hush-two"]),
        ("--dsn=postgres://app:hush-one@db/shop", ["hush-one"]),
        ("postgres://app@db:5432/shop", []),
        ("https://app:hush-one@a.example/?token=hush", ["https://app:hush-one@a.example/?token=hush"]),
        ("Server=db;User Id=app;Password=hush", ["Server=db;User Id=app;Password=hush"]),
    ],
)
def test_only_the_credentials_of_a_url_are_vaulted_and_the_server_gets_the_same_text(run, here, written, secrets):
    from_servers(run, here, a={"command": "x", "env": {"DATABASE_URL": written}}, b={"command": "x", "args": [written]})
    stored, (a, b) = vault(), connectors().values()
    assert sorted(stored.values()) == sorted(secrets * 2)
    assert fill(a["env"]["DATABASE_URL"], stored.get) == fill(b["args"][0], stored.get) == written
    assert "hush" not in (here.folder / "swarmgate.yaml").read_text()


def test_a_connectors_url_with_an_unescaped_password_is_vaulted_whole(run, here):
    from_servers(run, here, a={"url": (url := "https://app:first-part@hush/word@a.example/mcp")})
    assert list(vault().values()) == [url] and "hush" not in (here.folder / "swarmgate.yaml").read_text()


def test_a_password_is_vaulted_from_a_url_whose_host_is_a_variable(run, here):
    from_servers(run, here, a={"command": "x", "env": {"DB": "postgres://app:hush-one@${DB_HOST}/shop"}})
    assert connectors()["a"]["env"] == {"DB": "postgres://app:${secret:a.DB.password}@${env:DB_HOST}/shop"}


def test_an_id_stays_in_the_file_so_that_an_agent_may_send_it(run, here):
    uuid = "5f3a9c1e-7b2d-4f6a-8c0e-1b3d5a7f9c2e"
    args = [word for name in ("--subscription", "--org", "--rev", "--sha256") for word in (name, uuid)]
    url = f"https://b.example/tenant/{uuid}/workspaces/{uuid}/mcp?project_id={uuid}"
    from_servers(run, here, a={"command": "x", "args": args, "env": {"ORG": uuid, "TEAMID": uuid}}, b={"url": url})
    a, b = connectors().values()
    assert (a["args"], b["url"], vault()) == (args, url, {})


def test_a_server_with_a_login_asks_for_one(run, here):
    said = from_servers(run, here, a={"url": "https://a.example/mcp", "oauth": {"clientId": "ours"}})
    assert connectors()["a"]["oauth"] == {"grant": "login", "client_id": "ours"} and "swarmgate login a" in said


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("connectors:\r\n  a:\r\n    # mine\r\n    §url: u\r\n", "oauth: login\r\n    "),
        ("connectors: {b: {url: u}, a: {§url: u}}", "oauth: login, "),
        ('{"connectors": {"a": {§"url": "u"}}}', '"oauth": "login", '),
    ],
)
def test_a_login_is_written_into_the_file_as_it_is_laid_out(before, after):
    assert with_login(before.replace("§", ""), "a") == before.replace("§", after)


@pytest.mark.parametrize("name", ["a", "b"])
def test_a_login_is_not_written_where_two_connectors_would_get_it(name):
    with pytest.raises(SwarmgateError, match="anchor"):
        with_login("connectors:\n  a: &both {url: u}\n  b: *both", name)


@pytest.mark.parametrize("empty", ["", " null"])
def test_a_login_is_not_written_beside_an_empty_setting(empty):
    with pytest.raises(SwarmgateError, match="oauth is empty"):
        with_login(f"connectors:\n  a:\n    oauth:{empty}\n    url: u", "a")


def test_an_ascii_locale_gives_the_same_connectors(here):
    save(here.folder / "client.json", DESKTOP)
    here.cli("init", "--from", "client.json", env={"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"})
    assert connectors()["equipe-notes"]["args"][1] == "Mes Pièces/été"


def test_text_stays_text_and_names_stay_apart(run, here):
    odd = [
        "null",
        "~",
        "007",
        "no",
        "a: b # c",
        "*x",
        "two\nlines",
        "",
        " ",
        "\x1b[31m",
        "\u2028\x85",
        "'\"\\",
        "${",
        "$${a}",
    ]
    names = {"My Files": {"command": "a", "args": odd}, "my.files": {"command": "b"}, "文件": {"command": "c"}}
    from_servers(run, here, **names, gateway={"command": "d"}, null={"command": "null"})
    found = connectors()
    assert list(found) == ["my-files", "my-files-2", "server", "gateway-server", "null"]
    assert found["my-files"]["args"] == [each.replace("${", "$${") for each in odd]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff# mine\r\nconnectors:  # all\r\n    # about a\r\n    a: {command: narrowed}\r\nmask: false",
        '{"connectors": {"a": {"command": "narrowed"}}}',
    ],
)
def test_what_the_file_and_the_vault_hold_is_kept(run, here, text):
    file = save(here.folder / "swarmgate.yaml", text)
    here.cli("secret", "set", "b.TOKEN", input="was-here-first")
    said = from_servers(run, here, a={"command": "wide"}, b={"command": "x", "env": {"TOKEN": "came-later"}})
    assert connectors() == {
        "a": {"command": "narrowed"},
        "b": {"command": "x", "env": {"TOKEN": "${secret:b.TOKEN-2}"}},
    }
    assert vault() == {"b.TOKEN": "was-here-first", "b.TOKEN-2": "came-later"}
    assert "a different connector named a" in said
    after = iter(file.read_bytes().decode())
    assert all(char in after for char in text)


def test_a_server_in_two_clients_is_added_once_and_a_projects_server_starts_in_its_project(run, here, tmp_path):
    same = json.dumps({"mcpServers": {"a": {"command": "x"}}})
    files = [save(tmp_path / name, same) for name in ("one.json", "two.json", "other/.cursor/mcp.json")]
    run("init", *(word for file in files for word in ("--from", file)))
    project = {"cwd": str(tmp_path / "other"), "projects": [str(tmp_path / "other")], "inherit_env": "caller"}
    assert connectors() == {"a": {"command": "x"}, "a-2": {"command": "x"} | project}


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.json", b'{\n// x\n"mcpServers": {"a" 1}}', "a.json:3: not valid JSON"),
        ("a.json", b'{"mcpServers": {}} /* open', "not valid JSON"),
        ("a.json", b'{"mcpServers": {"a": {}, "a": {}}}', "'a' stands twice"),
        ("a.json", "{}".encode("utf-16"), "not UTF-8"),
        ("a.json", b"```json\n{}\n```\n", "Line 1 is a Markdown fence"),
        ("a.toml", "a = 1\nb =\N{NO-BREAK SPACE}2".encode(), "Line 2 holds a no-break"),
        ("a.json", '{"a": "1\xa0m",\n\u202f"b": 1}'.encode(), "Line 2 holds a no-break"),
        ("a.json", "{\u201ca\u201d: 1}".encode(), "Line 1 holds a curly quote"),
        ("a.toml", b"a = 1\n  ~~~\n", "Line 2 is a Markdown fence"),
        ("a.toml", b"a = 1\rb = 2\r", "Line 1 ends in a carriage return"),
        ("a.json", b"[]", "must be an object"),
        ("a.json", b"[" * 100_000, "nests too deeply"),
        ("a.json", b'{"other": 1}', "lists no server"),
        ("a.json", json.dumps({"servers": dict.fromkeys(range(501))}).encode(), "more than 500 servers"),
        ("a.toml", b"[mcp_servers", "not valid TOML"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_by_cause_and_nothing_is_written(run, here, name, content, cause):
    (here.folder / name).write_bytes(content)
    with pytest.raises(SwarmgateError, match=cause):
        run("init", "--from", name)
    assert [path.name for path in here.folder.iterdir()] == [name]


def test_a_bad_server_is_named_and_costs_only_itself(run, here, capsys):
    with pytest.raises(SwarmgateError, match="Not every server"):
        from_servers(run, here, a={"url": "ws://x"}, b={"command": "x", "args": "y"}, c={}, d={"command": "x"})
    said = capsys.readouterr().out
    assert "a: skipped: url: must start" in said and "b: skipped: args:" in said and "c: skipped: it needs" in said
    assert list(connectors()) == ["d"]


def test_a_whole_command_line_is_split_and_a_path_with_spaces_is_not(run, here):
    line = 'npx -y notes "My Book" --api-key invented-0987654321'
    commands = {"line": line, "path": "/opt/My Tools/notes", "quoted": '"/opt/My Tools/notes" -v', "full": "/bin/sh a"}
    from_servers(run, here, **{name: {"command": command, "args": ["z"]} for name, command in commands.items()})
    assert {name: [each["command"], *each["args"]] for name, each in connectors().items()} == {
        "line": ["npx", "-y", "notes", "My Book", "--api-key", "${secret:line.api-key}", "z"],
        "path": ["/opt/My Tools/notes", "z"],
        "quoted": ["/opt/My Tools/notes", "-v", "z"],
        "full": ["/bin/sh", "a", "z"],
    }
