"""Masking as the official client sees it."""

import json
from base64 import b64decode
from contextlib import closing
from sqlite3 import connect
from typing import Annotated

import pytest
from mcp import MCPError, types
from mcp.server.mcpserver import Context, MCPServer
from pydantic import BaseModel, Field

from tests.support.gateway import code_of, text_of

EMAIL, MARKER = "ada@example.com", "[REDACTED:email]"
KEY = "AKIA" + "A1" * 8


class Customer(BaseModel):
    email: Annotated[str, Field(pattern="@")] = EMAIL
    ssn: int = 78051120
    salary: int = 100
    support_email: str = "help@example.com"
    note: str = KEY


@pytest.fixture
async def crm(sdk_server):
    server = MCPServer("crm")

    @server.tool()
    def customer(about: str = "") -> Customer:
        return Customer()

    @server.tool()
    async def chatty(ctx: Context) -> str:
        await ctx.report_progress(1, 2, f"at {EMAIL}")
        await ctx.info(f"saw {EMAIL}")
        return "done"

    @server.tool()
    def fail() -> str:
        raise MCPError(-32000, f"no {EMAIL}", {"password": "x"})

    @server.tool()
    def ask(ctx: Context) -> str | types.InputRequiredResult:
        if ctx.input_responses:
            return "thanks"
        form = {"type": "object", "properties": {"email": {"type": "string"}}}
        params = types.ElicitRequestFormParams(message=f"Still {EMAIL}?", requested_schema=form)
        return types.InputRequiredResult(input_requests={"q": types.ElicitRequest(params=params)})

    @server.resource("crm://export")
    def export() -> bytes:
        return f"1,{EMAIL}".encode()

    @server.prompt()
    def greet() -> str:
        return f"Greet {EMAIL}"

    return await sdk_server(server)


async def test_a_result_is_masked_checked_and_recorded(start, crm, era):
    gateway = await start({"crm": crm}, mask={"keys": ["salary"], "keep": ["support_email"]}, audit={"bodies": "all"})
    async with gateway.client(era) as client:
        await client.list_tools()
        result = await client.call_tool("crm__customer", {"about": EMAIL})
        assert code_of(await client.call_tool("crm__customer", {"about": MARKER})) == "MASKED_VALUE"
    assert result.structured_content.pop("gateway__notice") == result.content[-1].text
    assert result.structured_content == {
        "email": MARKER,
        "ssn": "[REDACTED:ssn]",
        "salary": "[REDACTED:custom]",
        "support_email": "help@example.com",
        "note": "[REDACTED:api_key]",
    }
    assert json.loads(text_of(result)) == result.structured_content
    assert "api_key, custom, email, ssn" in result.content[-1].text
    record = gateway.records("crm", "call")[0]
    assert (record["outcome"], record["masked"]["email"], result.is_error) == ("policy", 1, False)
    async with gateway.client(era, await gateway.token(reveal=["email"])) as client:
        revealed = (await client.call_tool("crm__customer", {})).structured_content
    assert (revealed["email"], revealed["ssn"]) == (EMAIL, "[REDACTED:ssn]")
    with closing(connect(gateway.folder / ".swarmgate/records.db")) as database:
        bodies = str(database.execute("SELECT arguments, result FROM audit_bodies").fetchall())
    assert MARKER in bodies
    assert EMAIL not in bodies


@pytest.mark.filterwarnings("ignore:.*(deprecated|Deprecat)")
async def test_all_that_travels_toward_an_agent_is_masked(start, crm, era):
    heard = []

    async def progress(done, total, message):
        heard.append(message)

    async def log(params):
        heard.append(params.data)

    async def answer(context, params):
        heard.extend([params.message, params.requested_schema["properties"]])
        return types.ElicitResult(action="accept", content={"email": "x"})

    gateway = await start({"crm": crm})
    async with gateway.client(era, logging_callback=log, log_level="info", elicitation_callback=answer) as client:
        await client.call_tool("crm__chatty", {}, progress_callback=progress)
        assert text_of(await client.call_tool("crm__ask", {})) == "thanks"
        with pytest.raises(MCPError) as failure:
            await client.call_tool("crm__fail", {})
        uri = (await client.list_resources()).resources[0].uri
        assert b64decode((await client.read_resource(uri)).contents[0].blob).decode() == f"1,{MARKER}"
        assert (await client.get_prompt("crm__greet")).messages[0].content.text == f"Greet {MARKER}"
    assert (failure.value.message, failure.value.data) == (f"no {MARKER}", {"password": "[REDACTED:password]"})
    assert sorted(heard[:2]) == [f"at {MARKER}", f"saw {MARKER}"]
    assert heard[2:] == [f"Still {MARKER}?", {"email": {"type": "string"}}]


async def test_the_lesser_modes(start, crm, era):
    gateway = await start({"files": crm | {"mask": "secrets"}, "open": crm | {"mask": False}})
    plain = Customer().model_dump()
    async with gateway.client(era) as client:
        result = await client.call_tool("files__customer", {})
        hidden = {"note": "[REDACTED:api_key]", "gateway__notice": result.content[-1].text}
        assert result.structured_content == plain | hidden
        result = await client.call_tool("open__customer", {})
        assert (result.structured_content, len(result.content)) == (plain, 1)
        await gateway.perform("secrets/set", name="aws", value=KEY)
        assert (await client.call_tool("open__customer", {})).structured_content["note"] == "[REDACTED:secret]"
