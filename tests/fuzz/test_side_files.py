"""Damage to the files beside the records fails only what needs them, and the message names the file."""

import pytest

from swarmgate.errors import SwarmgateError
from swarmgate.storage import saved
from swarmgate.storage.saved import WORKFLOWS, SavedValues, UnusableFile
from tests.fuzz.chance import chances, damaged_bytes
from tests.support.quick import cli  # noqa: F401

OLD_KEY, KEY = b"o" * 32, b"k" * 32
SIDE_FILES = """
workflows.db workflows.db-wal tasks.db bundle-states.db embeddings.db holds clients key-id counting owner gateway.json
gateway.log stops.json
"""


def harmed(chance, good):
    """Junk, a cut, a page of zeros, flipped bits or a shift."""
    at, flipped = chance.randrange(0, len(good), 4096), bytearray(good)
    used = [place for place, byte in enumerate(good) if byte]
    for place in chance.sample(used[:400] if chance.random() < 0.5 else used, chance.randint(1, 3)):
        flipped[place] ^= 1 << chance.randrange(8)
    cut, zeroed = good[: chance.randrange(2, len(good))], good[:at] + bytes(4096) + good[at + 4096 :]
    return chance.choice(
        [chance.randbytes(chance.randint(2, 9000)), cut, zeroed, damaged_bytes(chance, good), *[flipped] * 6]
    )


async def test_a_damaged_file_of_saved_state_is_refused_by_name_or_gives_every_value(tmp_path):
    values, file, refused = (
        [(("ann", f"é\ud800\n{n}"), b"\nstate" * n) for n in range(40)],
        tmp_path / WORKFLOWS.name,
        0,
    )
    store = SavedValues(tmp_path, WORKFLOWS, OLD_KEY)
    for name, value in values:
        store.put(name, value)
    await store.close()
    good = file.read_bytes()
    for chance in chances(150):
        saved.remove(tmp_path, WORKFLOWS)
        file.write_bytes(text := harmed(chance, good))
        is_rotated, found = chance.random() < 0.3, []
        if is_rotated:
            saved.rekey(tmp_path, [OLD_KEY], KEY)
        store = SavedValues(tmp_path, WORKFLOWS, KEY if is_rotated else OLD_KEY)
        try:
            await store.load(found.extend)
        except UnusableFile as error:
            assert text != good and str(file) in str(error) and "move it aside" in str(error)
            refused += 1
        else:
            assert sorted(found) == sorted(values)
        await store.close()
    assert refused > 75


async def test_commands_work_whatever_the_side_files_hold(project, cli, tmp_path, caplog):  # noqa: F811
    folder, data = project({}), tmp_path / ".swarmgate"
    async with folder.run() as running:
        await running.token("ann")
    for chance in chances(4):
        for name in SIDE_FILES.split():
            (data / name).write_bytes(chance.choice([b"[" * 5000, chance.randbytes(chance.randint(2, 9000))]))
        stops = (data / "stops.json").read_bytes()
        for command in ("halt", "--token", "ann"), ("resume", "--token", "ann"), ("token", "list"), ("halt", "--all"):
            assert (await cli(*command)).exit_code == 0
        assert (data / "stops.json").read_bytes() == stops and "stops.json" in caplog.text

    # The stops that were lost may be of anyone, so no call is made until someone has seen to that file.
    with pytest.raises(SwarmgateError, match=r"stops\.json.*Move it aside"):
        await cli("call", "a__b")
    with pytest.raises(SwarmgateError, match=r"stops\.json.*Move it aside"):
        async with folder.run():
            pass
    (data / "stops.json").unlink()
    async with folder.run() as running:
        await running.sweep()
        assert [each["target"] for each in await running.perform("halts/list")] == ["all"]


async def test_a_damaged_spool_stops_a_replica_and_not_a_halt(project, fleet, cli, tmp_path):  # noqa: F811
    folder = project({}, **fleet)
    await cli("token", "create", "ann")
    (file := tmp_path / ".swarmgate/spool.db").write_bytes(b"not a database" * 100)
    assert "ann" in (await cli("token", "list")).output
    with pytest.raises(SwarmgateError, match=r"The halt is in force.*spool\.db.*move it aside"):
        await cli("halt", "--all")
    with pytest.raises(SwarmgateError, match=r"spool\.db.*move it aside"):
        async with folder.run():
            pass
    file.unlink()
    async with folder.run() as running:
        assert [each["target"] for each in await running.perform("halts/list")] == ["all"]
