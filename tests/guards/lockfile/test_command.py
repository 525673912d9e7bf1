import json

import pytest

from swarmgate.errors import SwarmgateError
from swarmgate.guards.lockfile.contracts import Contract
from swarmgate.guards.lockfile.file import read_lock, render
from tests.guards.lockfile.offers import offer, tool
from tests.support.gateway import Project

KEY = "ghp_" + "a1B2" * 9
TEXT = {"type": "string"}


async def test_the_file_is_the_same_anywhere_and_holds_no_secret_or_path(tmp_path, cli):
    def prepared(folder, order):
        folder.mkdir()
        fields = dict.fromkeys(order("ab"), TEXT)
        tools = [tool("find", f"Café\u200b in {folder}/docs, with {KEY}.", required=order("ab"), **fields), tool("x")]
        resources = [{"uri": f"file://{folder}/a", "name": "a"}, {"uri": "crm://1", "name": "ada@example.com"}]
        settings = offer(folder, tools=order(tools), resources=resources)
        (folder / "swarmgate.yaml").write_text(json.dumps({"connectors": {"shop": settings}}))
        return folder

    await cli("lock", folder=prepared(tmp_path / "one", list))
    Project(prepared(tmp_path / "two", lambda items: list(reversed(items)))).cli("lock")  # with another hash seed
    first, second = ((tmp_path / each / "swarmgate.lock").read_bytes() for each in ("one", "two"))
    assert first == second
    assert "Café\\u200b in ${project}/docs, with [REDACTED" in first.decode()
    assert list(json.loads(first)["connectors"]["shop"]["resources"]) == ["file://${project}/a"]


async def test_check_explains_drift_and_fails_by_level(tmp_path, cli, project):
    project({"shop": offer(tmp_path, tools=[tool("pay", "Pay a bill.")])})
    assert (await cli("lock")).exit_code == 0
    done = await cli("lock", "--check")
    assert done.exit_code == 0 and "no differences" in done.stdout
    locked = (tmp_path / "swarmgate.lock").read_bytes()
    offer(tmp_path, tools=[tool("pay", "Pay\x1b me.")])
    done = await cli("lock", "--check")
    assert done.exit_code == 1
    assert "risky     shop: tool pay: the description was changed" in done.stdout
    assert '- "Pay a bill."' in done.stdout and '+ "Pay\\u001b me."' in done.stdout
    done = await cli("lock", "--check", "--fail-on", "BREAKING", "--json")
    relaxed = json.loads(done.stdout)
    assert done.exit_code == 0 and relaxed["ok"] and [each["level"] for each in relaxed["changes"]] == ["risky"]
    assert (tmp_path / "swarmgate.lock").read_bytes() == locked


async def test_an_unreachable_connector_keeps_its_entry(tmp_path, cli, project):
    project({"shop": offer(tmp_path, tools=[tool("pay")]), "bank": offer(tmp_path, "bank")})
    await cli("lock")
    (tmp_path / "shop.json").unlink()
    offer(tmp_path, "bank", [tool("lend")])
    done = await cli("lock")
    assert done.exit_code == 1 and "Its entry is kept" in done.stderr
    locked = read_lock(tmp_path / "swarmgate.lock")
    assert "pay" in locked["shop"].tools and "lend" in locked["bank"].tools
    assert (await cli("lock", "--fail-on", "breaking")).exit_code == 1


LOCKED = {"shop": Contract(kind="url", instructions="Café")}
GOOD = render(LOCKED)


@pytest.mark.parametrize(
    "saved", [b"\xef\xbb\xbf" + GOOD, GOOD.replace(b"\n", b"\r\n"), GOOD.decode().encode("utf-16")]
)
def test_a_file_that_an_editor_saved_reads_the_same(tmp_path, saved):
    (tmp_path / "lock").write_bytes(saved)
    assert read_lock(tmp_path / "lock") == LOCKED


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (b"", "it is empty"),
        (GOOD[:30], "line 3 is not JSON"),
        (GOOD.replace(b"\n", b"\n<<<<<<< HEAD\n", 1), "line 2 is part of a merge conflict"),
        (GOOD.replace(b": 1", b": 2"), "has version 2"),
        (GOOD.replace(b"instructions", b"kind"), "'kind' stands twice"),
        (GOOD.replace(b"instructions", b"tool"), "connectors.shop.tool"),
        (GOOD.decode().encode("cp1252"), "not saved as UTF-8"),
        (b"null", "not a JSON object"),
    ],
)
def test_a_broken_file_names_its_cause(tmp_path, saved, cause):
    (tmp_path / "lock").write_bytes(saved)
    with pytest.raises(SwarmgateError, match=cause):
        read_lock(tmp_path / "lock")


async def test_a_gateway_does_not_start_on_a_broken_file(tmp_path, start):
    (tmp_path / "swarmgate.lock").write_text("{")
    with pytest.raises(SwarmgateError, match=r"swarmgate\.lock is broken: line 1"):
        await start({})
