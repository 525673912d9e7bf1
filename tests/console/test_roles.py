"""In Chromium, each role is offered what it may do, and nothing else."""

import pytest
import pytest_asyncio
from playwright.async_api import expect

from swarmgate.console.pages import PAGES
from tests.auth.test_roles import ALLOWED
from tests.console.conftest import SHOP, in_browser

pytestmark = in_browser("console-roles")
SCREENS = {"desktop": {"width": 1400, "height": 900}, "phone": {"width": 390, "height": 844}}
OFFERED = {"viewer": {"audit/verify"}}
OFFERED["approver"] = OFFERED["viewer"] | {"approvals/approve", "approvals/deny", "halts/halt"}
OFFERED["admin"] = OFFERED["approver"] | {
    *("halts/resume", "tokens/create", "tokens/revoke", "tools/call", "mask/preview", "budgets/reset"),
    *("overrides/set", "overrides/revert"),
}


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def shared_console(open_console):
    """A gateway in which every control has something to act on."""
    connectors = {"shop": SHOP, "small": SHOP | {"budget": {"requests": 1, "cooldown": "1h"}}}
    console = await open_console(connectors, limits={"approval_wait": "1ms"})
    running, agent = console.running, await console.running.wire()
    needs_approval = {"path": ["connectors", "shop", "tools", "refund", "approve"], "value": True}
    await running.perform("overrides/set", changes=[needs_approval])
    for tool in ("shop__refund", "small__customer", "small__customer"):
        await agent.call(tool)
    await running.token("stopped")
    await running.perform("halts/halt", token="stopped")
    return console


async def sign_in_with(console, token):
    await console.open("sign-in")
    await console.page.get_by_label("Token").fill(token)
    await console.follow(console.page.get_by_role("button", name="Sign in"))


@pytest.mark.parametrize("screen", SCREENS)
@pytest.mark.parametrize("role", OFFERED)
async def test_every_page_offers_only_what_the_role_may_do(console, role, screen):
    page, offered = console.page, set()
    await page.set_viewport_size(SCREENS[screen])
    await sign_in_with(console, await console.running.token(role=role))
    await expect(page.locator(".me")).to_contain_text(role)
    for path in PAGES.keys() - {"trace"}:
        await console.open(path)
        operations, editable, overflow = await page.evaluate("""() => [
            [...document.querySelectorAll("main [data-operation]")].map((each) => each.dataset.operation),
            document.querySelectorAll("[data-path]:enabled").length,
            document.documentElement.scrollWidth - innerWidth]""")
        offered.update(operations)
        assert overflow <= 0 and (role == "admin" or not editable), path
    assert OFFERED[role] <= offered <= ALLOWED[role]


@pytest.mark.parametrize("screen", SCREENS)
async def test_an_approver_made_in_the_console_halts_and_is_signed_out_by_a_revocation(console, screen):
    page, running = console.page, console.running
    await page.set_viewport_size(SCREENS[screen])
    await console.sign_in()
    await console.open("tokens")
    await page.get_by_label("Name", exact=True).fill(screen)
    await page.locator("select[name=role]").select_option("approver")
    await console.press("Create token", "The token is made")
    await sign_in_with(console, await page.locator("#create .answer pre").inner_text())
    target = await running.perform("tokens/create", name=f"target-{screen}")
    await console.open("tokens")
    await console.press("Halt", "Halted", f"#token-{target['id']}")
    await expect(page.locator(f"#token-{target['id']} button")).to_have_count(0)
    await running.perform("tokens/revoke", name=screen)
    await expect(page.locator("h1")).to_have_text("Sign in")
