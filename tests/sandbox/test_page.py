import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_threat_model_names_tests_that_exist():
    named = set(re.findall(r"`(test_\w+)`", (ROOT / "docs/sandbox.md").read_text()))
    files = [*ROOT.glob("tests/sandbox/test_*.py"), *ROOT.glob("tests/sandbox/starts/test_*.py")]
    defined = {name for file in files for name in re.findall(r"def (test_\w+)", file.read_text())}
    assert named and not named - defined
