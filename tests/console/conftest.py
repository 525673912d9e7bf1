"""One Chromium for each module, on the module's event loop."""

import sys
from contextlib import AsyncExitStack
from pathlib import Path

import pytest
import pytest_asyncio
from playwright.async_api import async_playwright, expect

from tests.support.gateway import MASTER_KEY, Project, write_config
from tests.support.outside import program

SHOP = {"command": sys.executable, "args": ["-S", str(Path(__file__).with_name("shop.py"))], "era": "legacy"}
SHOP["sharing"] = "shared"
QUIET = ["--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
# These halve the processor time that a page load takes.
FRUGAL = [
    *("--no-zygote", "--in-process-gpu", "--disable-software-rasterizer"),
    "--disable-features=RenderDocument,BackForwardCache,PaintHolding,Translate,OptimizationHints,MediaRouter,"
    "SpareRendererForSitePerProcess,WebUIOmniboxPopup,WebUIOmniboxAimPopup",
]
expect.set_options(timeout=20_000)


def in_browser(module):
    return [pytest.mark.asyncio(loop_scope="module"), pytest.mark.xdist_group(module)]


class Console:
    """A signed-in page that fails its test on a script error, a dialog that nobody asked for, or a blocked load."""

    def __init__(self, page, running):
        self.page, self.running, self.trouble = page, running, []
        page.on("pageerror", lambda error: self.trouble.append(error))
        page.on("console", lambda said: "Content Security Policy" in said.text and self.trouble.append(said.text))
        page.on("request", lambda sent: sent.url.startswith(running.url) or self.trouble.append(sent.url))
        page.on("dialog", lambda dialog: dialog.accept() if dialog.type == "confirm" else self.trouble.append(dialog))

    async def sign_in(self):
        await self.page.goto(self.running.url + (await self.running.perform("console/link"))["path"])
        await self.page.wait_for_url("**/console/")

    async def open(self, path):
        assert (await self.page.goto(f"{self.running.url}/console/{path}")).status == 200

    async def stay_on(self, path):
        """Without loading it again, for a test that needs nothing new from the page."""
        if self.page.url != f"{self.running.url}/console/{path}":
            await self.open(path)

    async def figures(self):
        script = "all => all.map(each => [each.children[0].innerText, each.children[1].innerText])"
        return dict(await self.page.locator("a.figure").evaluate_all(script))

    async def rows(self, card):
        """The cells of a card's table, each by its heading."""
        script = """rows => rows.map(row => Object.fromEntries([...row.cells].map((cell, at) =>
            [row.closest('table').tHead.rows[0].cells[at].innerText, cell.innerText.replace(/\\s+/g, ' ').trim()])))"""
        return await self.page.locator(f"#{card} tbody tr").evaluate_all(script)

    async def table(self, card, *headings):
        return [tuple(row[heading] for heading in headings) for row in await self.rows(card)]

    async def follow(self, link):
        async with self.page.expect_navigation():
            await link.click()

    async def done(self, action, said):
        """Do something that sends an operation, and wait until the page has said how it went."""
        await self.page.locator("#toast").evaluate("toast => toast.textContent = ''")
        await action
        await expect(self.page.locator("#toast")).to_contain_text(said)

    async def press(self, label, said, within="main"):
        await self.done(self.page.locator(within).get_by_role("button", name=label, exact=True).click(), said)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def open_console(tmp_path_factory):
    """`await open_console(connectors, **settings)` runs a gateway until the module ends."""
    chromium = program("chromium")
    async with AsyncExitStack() as stack:
        stack.enter_context(pytest.MonkeyPatch.context()).setenv("SWARMGATE_MASTER_KEY", MASTER_KEY)
        browser = await (await stack.enter_async_context(async_playwright())).chromium.launch(
            executable_path=chromium, args=QUIET + FRUGAL
        )
        stack.push_async_callback(browser.close)

        async def start(connectors, **settings):
            write_config(folder := tmp_path_factory.mktemp("console"), connectors, **settings)
            running = await stack.enter_async_context(Project(folder).run())
            await running.settle(fully=True)
            console = Console(page := await browser.new_page(viewport={"width": 1400, "height": 900}), running)
            stack.push_async_callback(page.close)
            await console.sign_in()
            return console

        yield start


@pytest.fixture
def console(shared_console):
    yield shared_console
    trouble, shared_console.trouble[:] = list(shared_console.trouble), []
    assert not trouble
