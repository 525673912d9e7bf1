"""docs/teams.md, followed from its first step to its last, with loopback addresses in place of its examples."""

import asyncio
import shlex
from contextlib import AsyncExitStack

from tests.console.conftest import in_browser
from tests.support.gateway import Project
from tests.support.ports import free_port
from tests.teams.conftest import CLIENT_SECRET, Person, console_client, start_balancer, start_provider
from tests.test_docs import ROOT, blocks

pytestmark = in_browser(__name__)
GUIDE = ROOT / "docs/teams.md"


async def test_the_guide_takes_a_team_from_nothing_to_a_login_of_their_own(browser, tracker, tmp_path):
    base_url, project = f"http://127.0.0.1:{(port := free_port())}", Project(tmp_path)
    (*setup, serve), leaving = (each.splitlines() for each in blocks(GUIDE, "sh"))

    async def run(line):
        words = shlex.split(line, comments=True)[1:]
        done = await asyncio.to_thread(project.cli, *words, input=CLIENT_SECRET)
        return done.stdout + done.stderr

    async with AsyncExitStack() as stack:
        (text,), issuer = blocks(GUIDE, "yaml"), start_provider(stack, clients=[console_client(base_url)])
        ours = {"https://gateway.example": base_url, "https://login.example": issuer, ":8787": ":0"}
        ours |= {"https://tracker.example/mcp": tracker[0], "{per: person}": f"{{per: person, issuer: '{tracker[1]}'}}"}
        for example, real in ours.items():
            text = text.replace(example, real)
        (tmp_path / "swarmgate.yaml").write_text(text)
        assert "login" in [await run(line) for line in setup][-1]
        assert serve == "swarmgate serve"
        await start_balancer(stack, port, [running := await stack.enter_async_context(project.serve())])

        person = Person("staff.1", base_url, await browser.new_page())
        await person.page.goto(await person.link())
        await person.sign_in()
        await person.log_in_upstream()
        await person.sees("You are connected to tracker")
        assert await person.whoami() == "staff.1-upstream"

        listed, _ = [await run(line.replace("NAME", person.name)) for line in leaving]
        assert "oidc:staff.1" in listed and not (await running.perform("reports/logins"))["logins"]
        assert await person.open("account") == 403 and not person.trouble
        await person.sees("is revoked")
