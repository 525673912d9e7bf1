import json

import pytest

from swarmgate.errors import SwarmgateError
from swarmgate.policy.contracts import Contract
from swarmgate.stores.lockfile import read_lock, render
from tests.lock.offers import offer, tool

KEY = "ghp_" + "a1B2" * 9
TEXT = {"type": "string"}


def test_the_file_is_the_same_anywhere_and_holds_no_secret_or_path(tmp_path, project):
    def lock(folder, order):
        folder.mkdir()
        fields = dict.fromkeys(order("ab"), TEXT)
        tools = [tool("find", f"Café\u200b in {folder}/docs, with {KEY}.", required=order("ab"), **fields), tool("x")]
        resources = [{"uri": f"file://{folder}/a", "name": "a"}, {"uri": "crm://1", "name": "ada@example.com"}]
        here = project({})
        settings = offer(folder, tools=order(tools), resources=resources)
        (folder / "swarmgate.yaml").write_text(json.dumps({"connectors": {"shop": settings}}))
        here.cli("-c", folder / "swarmgate.yaml", "lock")
        return (folder / "swarmgate.lock").read_bytes()

    first = lock(tmp_path / "one", list)
    assert first == lock(tmp_path / "two", lambda items: list(reversed(items)))
    assert "Café\\u200b in ${project}/docs, with [REDACTED" in first.decode()
    assert list(json.loads(first)["connectors"]["shop"]["resources"]) == ["file://${project}/a"]


def test_check_explains_drift_and_fails_by_level(tmp_path, project):
    here = project({"shop": offer(tmp_path, tools=[tool("pay", "Pay a bill.")])})
    here.cli("lock")
    assert "no differences" in here.cli("lock", "--check").stdout
    locked = (tmp_path / "swarmgate.lock").read_bytes()
    offer(tmp_path, tools=[tool("pay", "Pay\x1b me.")])
    done = here.cli("lock", "--check", check=False)
    assert done.returncode == 1
    assert "risky     shop: tool pay: the description was changed" in done.stdout
    assert '- "Pay a bill."' in done.stdout and '+ "Pay\\u001b me."' in done.stdout
    relaxed = json.loads(here.cli("lock", "--check", "--fail-on", "BREAKING", "--json").stdout)
    assert relaxed["ok"] and [each["level"] for each in relaxed["changes"]] == ["risky"]
    assert (tmp_path / "swarmgate.lock").read_bytes() == locked


def test_an_unreachable_connector_keeps_its_entry(tmp_path, project):
    here = project({"shop": offer(tmp_path, tools=[tool("pay")]), "bank": offer(tmp_path, "bank")})
    here.cli("lock")
    (tmp_path / "shop.json").unlink()
    offer(tmp_path, "bank", [tool("lend")])
    done = here.cli("lock", check=False)
    assert done.returncode == 1 and "Its entry is kept" in done.stderr
    locked = read_lock(tmp_path / "swarmgate.lock")
    assert "pay" in locked["shop"].tools and "lend" in locked["bank"].tools
    assert here.cli("lock", "--fail-on", "breaking", check=False).returncode == 1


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


def test_a_gateway_does_not_start_on_a_broken_file(tmp_path, project):
    (tmp_path / "swarmgate.lock").write_text("{")
    done = project({}).cli("serve", check=False)
    assert done.returncode == 1 and "swarmgate.lock is broken: line 1" in done.stderr
