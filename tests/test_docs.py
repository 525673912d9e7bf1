"""The manual says what the code does."""

import re
import runpy
import shlex
from pathlib import Path

import pytest
from typer.main import get_command

from swarmgate.cli import app
from swarmgate.config.load import load_config

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def examples(language):
    return [
        pytest.param(block, id=f"{page.name}-{number}")
        for page in PAGES
        for number, block in enumerate(re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text()), 1)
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
        assert {word.partition("=")[0] for word in words if word.startswith("--")} <= options


@each_page
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", linked.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
