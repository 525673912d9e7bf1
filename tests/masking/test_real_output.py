"""What real servers return, through a gateway: two databases, the filesystem server and a browser."""

import json
import os
import re
import sqlite3
import subprocess
from ast import literal_eval
from contextlib import closing

import pytest
from starlette.responses import HTMLResponse

from tests.masking.comparison import compare, excerpt
from tests.support.gateway import text_of
from tests.support.outside import npm_server, playwright_server, python_server
from tests.support.servers import asgi_server

pytestmark = pytest.mark.timeout(600)  # The first run downloads the servers.

TABLE = """
CREATE TABLE customers (
  id integer, name text, email text, phone text, password text, date_of_birth date, api_key text, plan text
);
INSERT INTO customers VALUES
  (1, 'Robin Vale', 'robin@example.com', '202-555-0143', 'sunshine', '1980-02-03', 'madeup0key0000001', 'gold'),
  (2, 'Zoë Müller', 'zoe@example.org', '(303) 555-0199', 'two words, $1', '1975-11-21', NULL, 'on hold'),
  (3, 'Sam Lee', NULL, '020 7946 0018', '654321', NULL, 'madeup0key0000002', 'free');
"""
QUERY = "SELECT * FROM customers ORDER BY id"
PRIVATE_CELLS = (
    *("robin@example.com", "202-555-0143", "sunshine", "1980-02-03", "madeup0key0000001"),
    *("zoe@example.org", "(303) 555-0199", "two words, $1", "1975-11-21"),
    *("020 7946 0018", "654321", "madeup0key0000002"),
)


def assert_hides_exactly(values, raw, masked):
    """Each value is in the raw text, it is hidden wherever it stands, and nothing else has changed."""
    assert [value for value in values if value not in raw] == [], raw
    spans = sorted(match.span() for value in values for match in re.finditer(re.escape(value), raw))
    found = compare(raw, masked, spans)
    leaked, damaged = ([excerpt(raw, span) for span in each] for each in (found.leaked, found.damaged))
    assert (leaked, damaged) == ([], []), masked


@pytest.fixture
def twice(start):
    """`await twice(connector)` gives a function that calls a tool both without masking and with it."""

    async def connect(connector):
        wire = await (await start({"raw": connector | {"mask": False}, "masked": connector})).wire()

        async def call(tool, **arguments):
            results = [await wire.call(f"{name}__{tool}", arguments) for name in ("raw", "masked")]
            assert not any(result.get("isError") for result in results), results
            return results

        return call

    return connect


async def test_duckdb_answers_with_columns_and_rows(twice):
    command = python_server("mcp-server-motherduck", "mcp-server-motherduck==1.1.0", "fastmcp==4.2.12", "duckdb==1.5.6")
    args = ["--db-path", ":memory:", "--read-write", "--init-sql", TABLE]
    call = await twice({"command": command, "args": args, "env": {"FASTMCP_CHECK_FOR_UPDATES": "off"}})
    schema, rows = await call("list_columns", table="customers"), await call("execute_query", sql=QUERY)
    assert_hides_exactly(PRIVATE_CELLS, *map(text_of, rows))
    assert_hides_exactly(PRIVATE_CELLS, *(result["structuredContent"]["result"] for result in rows))
    answer = json.loads(text_of(rows[1]))
    assert answer["rows"][0][answer["columns"].index("password")] == "[REDACTED:password]"
    assert "password" in text_of(schema[0])
    assert_hides_exactly((), *map(text_of, schema))


async def test_sqlite_answers_with_python_dicts(twice, tmp_path):
    with closing(sqlite3.connect(tmp_path / "shop.db")) as database:
        database.executescript(TABLE)
    command = python_server("mcp-server-sqlite", "mcp-server-sqlite==2025.4.25", "mcp==1.30.0")
    call = await twice({"command": command, "args": ["--db-path", str(tmp_path / "shop.db")]})
    schema, rows = await call("describe_table", table_name="customers"), await call("read_query", query=QUERY)
    assert_hides_exactly(PRIVATE_CELLS, *map(text_of, rows))
    assert literal_eval(text_of(rows[1]))[0]["phone"] == "[REDACTED:phone]"
    assert "password" in text_of(schema[0])
    assert_hides_exactly((), *map(text_of, schema))


POSTGRES_OUTPUTS = {
    "aligned": ("psql", "-Xc", QUERY),
    "expanded": ("psql", "--expanded", "-Xc", QUERY),
    "unaligned": ("psql", "--no-align", "-Xc", QUERY),
    "csv": ("psql", "--csv", "-Xc", QUERY),
    "html": ("psql", "--html", "-Xc", QUERY),
    "dump": ("pg_dump",),
    "dump-inserts": ("pg_dump", "--inserts"),
    "dump-column-inserts": ("pg_dump", "--column-inserts"),
}


@pytest.mark.parametrize("name", POSTGRES_OUTPUTS)
async def test_the_output_of_psql_and_pg_dump(twice, postgres_server, tmp_path, name):
    postgres_server.start()
    url, path = postgres_server.new_database(), tmp_path / "output.txt"
    for program, *args in (("psql", "-Xc", TABLE), POSTGRES_OUTPUTS[name]):
        command, env = [postgres_server.programs / program, *args, "-d", url], os.environ | {"PGCLIENTENCODING": "UTF8"}
        path.write_bytes(subprocess.run(command, env=env, check=True, capture_output=True, timeout=60).stdout)
    call = await twice(npm_server("filesystem", tmp_path))
    assert_hides_exactly(PRIVATE_CELLS, *map(text_of, await call("read_text_file", path=str(path))))


ENV_FILE = """\
# Local settings. Ask the team for a new password.
NODE_ENV=development
PORT=8080
DB_HOST=db.internal
DB_PASSWORD=sunshine
DATABASE_URL=postgresql://app:made-up-pass-1@db.internal:5432/shop
export PAY_API_KEY="madeup0key0000001"
SESSION_SECRET='two words, $1'  # Rotate this yearly.
SMTP_PASS=NotReal2Pass
ADMIN_PASSWORD=${DB_PASSWORD}
PASSWORD_MIN_LENGTH=12
TOKEN_TTL=3600
BACKUP_PASSWORD=
"""
SOURCE_FILES = {
    "auth.py": """\
import os

API_KEY = os.environ["PAY_API_KEY"]


class Login(BaseModel):
    email: EmailStr
    password: SecretStr = Field(min_length=12)
    phone: str | None = None


def sign_in(email: str, password: str) -> dict[str, str]:
    token = create_token(email, secret=settings.session_secret)
    if not verify(password, users[email].password):
        raise ValueError("invalid password: try again")
    return {"access_token": token, "token_type": "bearer"}
""",
    "client.ts": """\
interface Credentials {
  email: string;
  password: string;
  apiKey?: string;
}

export async function signIn({ email, password }: Credentials) {
  const apiKey = process.env.PAY_API_KEY;
  const headers = { Authorization: `Bearer ${apiKey}` };
  const { token } = await post("/login", { email: email.trim(), password: password }, headers);
  return { token: token, phone: null };
}
""",
    "package.json": json.dumps({"dependencies": {"jsonwebtoken": "^9.0.0", "@inquirer/password": "^4.0.1"}}, indent=2),
    "compose.yaml": "services:\n  db:\n    environment:\n      POSTGRES_PASSWORD: ${DB_PASSWORD}\n",
}


@pytest.mark.parametrize("settings", [{}, {"mask": "secrets"}], ids=["default", "secrets"])
async def test_a_project_loses_the_values_of_its_env_file_and_none_of_its_source(twice, tmp_path, settings):
    (folder := tmp_path / "shop").mkdir()
    files = {".env": ENV_FILE, **SOURCE_FILES}
    for name, text in files.items():
        (folder / name).write_text(text)
    call = await twice(npm_server("filesystem", folder) | settings)
    reads = {name: await call("read_text_file", path=str(folder / name)) for name in files}
    together = await call("read_multiple_files", paths=[str(folder / name) for name in files])
    edit = {"oldText": "DB_PASSWORD=sunshine", "newText": "DB_PASSWORD=moonlight"}
    diff = await call("edit_file", path=str(folder / ".env"), edits=[edit], dryRun=True)

    secrets = ("sunshine", "made-up-pass-1", "madeup0key0000001", "two words, $1", "NotReal2Pass")
    assert_hides_exactly(secrets, ENV_FILE, text_of(reads[".env"][1]))
    assert_hides_exactly(secrets, ENV_FILE, reads[".env"][1]["structuredContent"]["content"])
    assert {name: text_of(reads[name][1]) for name in SOURCE_FILES} == SOURCE_FILES
    assert_hides_exactly(secrets, *map(text_of, together))
    assert_hides_exactly(("moonlight", *secrets), *map(text_of, diff))


LOGIN_PAGE = """<!doctype html><title>Sign in</title><h1>Sign in</h1>
<form>
  <label>User name <input></label>
  <label>Email <input type="email"></label>
  <label for="password">Password</label> <input id="password" type="password">
  <input type="tel" aria-label="Phone number" placeholder="With the area code">
  <label>API key: <input></label>
  <label>Repeat password <input type="password"></label>
  <label><input type="checkbox" checked> Remember my password</label>
  <button>Sign in</button> <a href="/reset">Forgot your password?</a>
</form>
<p>Opening hours are nine to five.</p>
"""
TYPED = {
    "User name": "robin",
    "Email": "robin@example.com",
    "Phone number": "202-555-0143",
    "API key:": "madeup0key0000001",
    "Password": "two words: $1",
}


async def test_a_browser_shows_a_filled_login_form(twice, stack, tmp_path):
    async def site(scope, receive, send):
        if scope["type"] == "http":
            await HTMLResponse(LOGIN_PAGE)(scope, receive, send)

    url = await stack.enter_async_context(asgi_server(site))
    call = await twice(playwright_server(tmp_path))
    await call("browser_navigate", url=url)
    empty = await call("browser_snapshot")
    refs = dict(re.findall(r'textbox "(.*?)" \[ref=(\w+)\]', text_of(empty[1])))
    fields = [{"target": refs[name], "name": name, "type": "textbox", "value": value} for name, value in TYPED.items()]
    filled, snapshot = await call("browser_fill_form", fields=fields), await call("browser_snapshot")
    await call("browser_close")
    private = [value for name, value in TYPED.items() if name != "User name"]
    assert_hides_exactly(private, *map(text_of, snapshot))
    assert_hides_exactly((), *map(text_of, empty))
    # The server also repeats each value in the code that it ran.
    assert_hides_exactly(private, *map(text_of, filled))
