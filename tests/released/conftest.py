import subprocess
from pathlib import Path

import pytest

from tests.support.outside import program

FIRST_RELEASE = "7a75663"


@pytest.fixture(scope="session")
def first_release(tmp_path_factory):
    """The variables under which `python -m swarmgate` is release 0.1.0, on the libraries that are installed now."""
    command = [program("git"), "archive", FIRST_RELEASE, "src"]
    archive = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True)
    if archive.returncode:
        pytest.skip(f"This checkout's history lacks commit {FIRST_RELEASE}, which is release 0.1.0.")
    folder = tmp_path_factory.mktemp("first-release")
    subprocess.run(["tar", "-x"], cwd=folder, input=archive.stdout, check=True)
    return {"PYTHONPATH": str(folder / "src"), "PYTHONDONTWRITEBYTECODE": ""}
