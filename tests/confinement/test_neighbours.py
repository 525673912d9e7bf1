"""What one connector's `write` may not cover of another's program, and what becomes of old downloads."""

import os

import pytest

from swarmgate.children import CannotStart
from swarmgate.confinement import packages
from swarmgate.confinement.neighbours import Neighbour, refuse_changes_to


@pytest.mark.parametrize(
    ("command", "written"),
    [
        (["./work/missing"], "work"),
        (["cat"], "bin"),
        (["node", "work/missing.js"], "work"),
        (["npx", "--an-unknown-option", "server"], "node_modules"),
        (["npx", "-y", "server"], ".npmrc"),
        (["python3", "-m", "server"], "server.py"),
        (["./node", "app/main.js"], "app/lib"),
        (["./node", "app/main.js"], "app/node_modules/part"),
    ],
)
async def test_a_folder_that_decides_what_another_runs_is_refused(tmp_path, command, written):
    for name in ("work", "app/lib", "app/node_modules/part"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "node").touch(0o755)
    (tmp_path / "app/lib/helper.js").touch()
    (tmp_path / "app/package.json").write_text("{}")
    (tmp_path / "app/main.js").write_text("require('./lib/helper.js')")
    other = [Neighbour("other", command, {"PATH": f"{tmp_path}/bin:/bin"}, tmp_path)]
    await refuse_changes_to(other, [tmp_path / "notes"])
    with pytest.raises(CannotStart, match="change what other runs"):
        await refuse_changes_to(other, [tmp_path / written])


async def test_a_download_leaves_only_the_one_that_was_started_last(tmp_path):
    async def install(folder):
        (folder / "program").touch()

    first, second = [await packages._once(tmp_path, version, install) for version in (1, 2)]
    for link in filter(os.path.islink, tmp_path.iterdir()):
        os.utime(link, (1, 1), follow_symlinks=False)
    assert await packages._once(tmp_path, 1, install) == first
    third = await packages._once(tmp_path, 3, install)
    assert [each.exists() for each in (first, second, third)] == [True, False, True]
