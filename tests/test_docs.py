"""The manual says what the code does."""

import asyncio
import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from typer.main import get_command

from swarmgate.auth.master_key import MasterKey
from swarmgate.cli import app
from swarmgate.cli.app import SECTIONS
from swarmgate.config.load import load_config
from tests.support.gateway import code_of

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text())


def examples(language):
    return [
        pytest.param(block, id=f"{page.name}-{number}")
        for page in PAGES
        for number, block in enumerate(blocks(page, language), 1)
    ]


def test_the_reference_is_current():
    pages = runpy.run_path(str(ROOT / "docs/generate.py"))["pages"]()
    assert {path: path.read_text() for path in (ROOT / "docs/reference").iterdir()} == pages, "run docs/generate.py"


@pytest.mark.parametrize("example", examples("yaml"))
def test_a_yaml_example_loads(example, tmp_path, monkeypatch):
    for name in re.findall(r"\$\{env:(\w+)\}", example):
        monkeypatch.setenv(name, "1")
    whole = example if re.search(r"(?m)^connectors:", example) else example + "connectors: {}\n"
    (tmp_path / "swarmgate.yaml").write_text(whole)
    assert load_config(tmp_path / "swarmgate.yaml").model_fields_set == set(re.findall(r"(?m)^(\w+):", whole))


@pytest.mark.parametrize("example", examples("sh"))
def test_a_shell_example_uses_commands_and_options_that_exist(example):
    for line in re.findall(r"(?m)(?:^|\| |\$\()swarmgate ([^|)\n\\]*)", example):
        command, words = get_command(app), shlex.split(line, comments=True)
        words = words[2:] if words[0] in ("-c", "--config") else words
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        options = {option for each in command.params for option in each.opts}
        assert {word.partition("=")[0] for word in words if word.startswith("--") and word != "--"} <= options


@pytest.mark.parametrize("page", ["access", "audit", "budgets", "configuration", "console", "controls", "lockfile"])
async def test_the_commands_of_a_page_succeed_in_order(page, start, tmp_path):
    (tmp_path / "pay.js").write_text('swarmgate.connector({tools: {pay: {handler: () => "Paid"}}});')
    bundle = {"bundle": "pay.js", "tools": {"pay": {"approve": True}}}
    named = {"audit": "files", "budgets": "search", "controls": "finance"}.get(page, "crm")
    running = await start({named: bundle}, limits={"approval_wait": "10ms"})
    script = "".join(blocks(ROOT / f"docs/{page}.md", "sh"))
    if "token create alice" not in script:
        agent = await running.wire(token=await running.token("alice"))
        assert code_of(await agent.call(f"{named}__pay")) == "APPROVAL_REQUIRED"
        script = re.sub(r"\bID\b", (await running.perform("approvals/list"))[0]["id"], script)
    script = script.replace("KEY", '"$(swarmgate audit key)"').replace("http://127.0.0.1:8787", running.url)
    env = {"PATH": f"{Path(sys.executable).parent}:{os.defpath}", "ADMIN_TOKEN": MasterKey.load().cli_token}
    done = await asyncio.to_thread(
        subprocess.run,
        ["sh", "-exc", script.replace("curl ", "curl --fail --noproxy '*' ")],
        cwd=tmp_path,
        env=os.environ | env,
        input="typed-at-the-prompt",
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 and "+ swarmgate" in done.stderr, done.stderr


def test_the_help_lists_every_command_once():
    assert sorted(" ".join(SECTIONS.values()).split()) == sorted(get_command(app).commands)


def test_the_readme_leads_to_every_page():
    linked = re.findall(r"\]\((docs/[^)#]*\.md)", PAGES[0].read_text())
    assert {ROOT / each for each in linked} == set(PAGES[1:])


def test_the_architecture_names_every_package():
    page = (ROOT / "docs/architecture.md").read_text().partition("## Packages")[2].partition("## ")[0]
    parts = [each.stem for each in (ROOT / "src/swarmgate").glob("[a-z]*") if each.name != "py.typed"]
    assert [name for name in parts if f"`{name}`" not in page] == []


@each_page
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", linked.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
