"""What a viewer, an approver and an admin may do, through the admin API and the console's own."""

import json
import sqlite3
from contextlib import closing

import pytest

from swarmgate.admin import OPERATIONS
from swarmgate.operations import LEAST_ROLE, operation
from tests.auth.conftest import Visitor, refusal
from tests.auth.provider import AUDIENCE, tools
from tests.support.clock import eventually
from tests.support.gateway import code_of, text_of

# These are written out, so that opening an operation to a lower role is a decision that shows here.
VIEWER = {name for name in OPERATIONS if name.startswith("reports/")} | {
    *("approvals/list", "bundles/versions", "doubts/list", "flow/list", "halts/list", "overrides/list", "sinks/list"),
    *("tokens/list", "tools/list", "gateway/status", "lock/status", "audit/verify", "console/link"),
}
ALLOWED = {"viewer": VIEWER, "approver": VIEWER | {"approvals/approve", "approvals/deny", "halts/halt"}}
ALLOWED["admin"] = set(OPERATIONS)
SPELLINGS = [
    ({"role": "viewer"}, "viewer"),
    ({"role": " Approver"}, "approver"),
    ({"role": "approver", "read_only": True}, "approver"),
    ({"role": "admin"}, "admin"),
    ({"admin": True}, "admin"),
    ({"admin": True, "read_only": True}, "viewer"),
    ({"role": "admin", "read_only": True}, "viewer"),
]


async def reached(post):
    """The operations that get past the check of roles. An unknown argument then keeps each from running."""
    answers = {name: await post(name, {"unknown": 1}) for name in OPERATIONS}
    for name, (status, body) in answers.items():
        assert (status, "unknown: " in body, "needs the" in body) in ((400, True, False), (403, False, True)), name
    return {name for name, (status, _) in answers.items() if status == 400}


@pytest.mark.parametrize(("written", "role"), SPELLINGS)
async def test_every_operation_for_each_role(start, provider, written, role):
    grants = [{"when": {"scope": "tools"}, **written}]
    running = await start({}, auth={"oidc": {"issuer": provider.issuer, "audience": AUDIENCE, "grants": grants}})
    token = await running.token(**{key.replace("admin", "is_admin"): value for key, value in written.items()})
    for credential in (token, provider.jwt()):
        visitor = await Visitor(running, credential).sign_in()
        assert await reached(visitor.api) == await reached(visitor.press) == ALLOWED[role]
    listed = [(each["scopes"]["role"], each["scopes"]["admin"]) for each in await running.perform("tokens/list")]
    assert listed == [(role, role == "admin")] * 2


async def test_an_operation_that_declares_no_role_is_for_admins(start, monkeypatch):
    async def added(admin):
        return {}

    running = await start({})
    for table in (OPERATIONS, LEAST_ROLE):
        monkeypatch.setitem(table, "tests/added", None)  # This has the entry removed afterwards.
    operation("tests/added")(added)
    for role, status in (("approver", 403), ("admin", 200)):
        assert (await Visitor(running, await running.token(role=role)).api("tests/added", {}))[0] == status


async def test_a_read_only_admin_that_was_stored_without_a_role_is_a_viewer(project):
    async with (made := project({})).run() as running:
        token = await running.token()
    with closing(sqlite3.connect(made.folder / ".swarmgate/records.db")) as database, database:
        as_released = {"allow": ["*"], "read_only": True, "reveal": [], "admin": True}
        database.execute("update tokens set scopes = ?", [json.dumps(as_released)])
    async with made.run() as running:
        assert await reached(Visitor(running, token).api) == VIEWER
        async with running.http.get(f"{running.url}/metrics", headers={"authorization": f"Bearer {token}"}) as answer:
            assert answer.status == 200


async def test_an_approver_decides_what_a_viewer_can_neither_call_nor_read(start, sdk_server):
    shop = await sdk_server(tools()) | {"tools": {"order": {"approve": True}}}
    running = await start({"shop": shop}, limits={"approval_wait": "100s"})
    viewer, approver = [Visitor(running, await running.token(role=role)) for role in ("viewer", "approver")]
    assert code_of(await (await running.wire(token=viewer.credential)).call("shop__order")) == "FORBIDDEN"
    call = (await running.wire()).start("shop__order", {"item": 918273645})
    await eventually(lambda: running.running_calls)
    while not (waiting := await running.perform("approvals/list")):
        assert not call.done()
    for name in ("approvals/list", "reports/connectors"):
        assert ["918273645" in (await each.api(name, {}))[1] for each in (viewer, approver)] == [False, True]
    assert (await approver.api("approvals/approve", {"id": waiting[0]["id"]}))[0] == 200
    assert text_of(await call) == "ordered"


async def test_a_role_that_is_unknown_or_contradicted_is_refused(start):
    running = await start({})
    assert "'viewer', 'approver' or 'admin'" in await refusal(running, "tokens/create", name="a", role="owner")
    assert "contradicts" in await refusal(running, "tokens/create", name="a", role="viewer", is_admin=True)


def test_the_command_makes_and_lists_roles(project):
    made = project({})
    made.cli("token", "create", "ada", "--role", "Approver")
    made.cli("token", "create", "auditor", "--admin", "--read-only")
    _, ada, auditor = made.cli("token", "list").stdout.splitlines()
    assert ada.rstrip().endswith("* approver") and auditor.rstrip().endswith("* read-only viewer")
