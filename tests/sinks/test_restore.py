"""A restored gateway's chains part from the ones that its sinks hold, and no sink may be given both histories."""

import json
import shutil

import pytest

from tests.sinks.checks import caught_up, failing, note, payloads, state, verified
from tests.sinks.commands import command
from tests.sinks.receivers import QUICK
from tests.support.gateway import Project


def with_sinks(project, **files):
    return project({}, audit={"sinks": {name: {"file": file} for name, file in files.items()}}, limits=QUICK)


async def write_notes(installed, count):
    async with installed.run() as running:
        await note(running, count)


async def test_a_restore_stops_each_sink_until_it_has_a_new_name_and_a_new_file(project, tmp_path):
    await write_notes(with_sinks(project, old="old.jsonl", dropped="dropped.jsonl"), 2)
    await command(tmp_path, "backup", tmp_path / "backup.db")
    await write_notes(with_sinks(project, old="old.jsonl", later="later.jsonl"), 3)
    held = {file: file.read_bytes() for file in tmp_path.glob("*.jsonl")}
    shutil.rmtree(tmp_path / ".swarmgate")

    said = await command(tmp_path, "restore", tmp_path / "backup.db")
    assert "These sinks are stopped: later, old." in said and "a new name" in said
    assert "sink old: error: it was stopped by a restore" in await command(tmp_path, "check", status=1)
    files = {"old": "old.jsonl", "later": "later.jsonl", "dropped": "dropped.jsonl"}
    async with with_sinks(project, **files, renamed="old.jsonl", new="new.jsonl").run() as running:
        await note(running, 9)
        await caught_up(running, "new")
        await failing(running, "renamed", "holds another history")
        for name in files:
            assert (await state(running, name)).items() >= {"state": "unusable", "retry_at": None}.items()
    listed = json.loads(await command(tmp_path, "audit", "sinks", "--json"))
    assert [each["name"] for each in listed if "stopped by a restore" in (each["error"] or "")] == list(files)
    assert {file: file.read_bytes() for file in held} == held
    new = (tmp_path / "new.jsonl").read_bytes()
    assert payloads(new) == Project(tmp_path).records() and await verified(tmp_path, new) == len(payloads(new))


@pytest.mark.parametrize("written_since", [1, 3, 9])
async def test_a_file_refuses_the_history_of_a_copied_data_folder(project, tmp_path, written_since):
    installed, data = with_sinks(project, file="audit.jsonl"), tmp_path / ".swarmgate"
    await write_notes(installed, 2)
    shutil.copytree(data, tmp_path / "copy")
    await write_notes(installed, 3)
    held = (tmp_path / "audit.jsonl").read_bytes()
    shutil.rmtree(data)
    (tmp_path / "copy").rename(data)
    async with installed.run() as running:
        await note(running, written_since)
        await failing(running, "file", "holds another history")
    assert (tmp_path / "audit.jsonl").read_bytes() == held
