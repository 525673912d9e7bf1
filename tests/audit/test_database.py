import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from swarmgate.audit.entry import AuditBody, AuditEntry
from swarmgate.storage.records import RecordsError, migrations, snapshot
from swarmgate.storage.records.tables import REVISION, metadata


async def refusal(installed):
    with pytest.raises(RecordsError) as failure:
        async with installed():
            pass
    return str(failure.value)


def test_the_migrations_give_exactly_the_tables(chains, tmp_path):
    assert ScriptDirectory(migrations.__path__[0]).get_current_head() == REVISION
    with snapshot(tmp_path / ".swarmgate") as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


async def test_commits_are_durable(installed):
    async with installed() as installation:
        synchronous = await installation.records.write(lambda c: c.exec_driver_sql("PRAGMA synchronous").scalar())
    assert synchronous == 2  # FULL


async def test_a_newer_schema_is_refused(chains, installed, audit, sql):
    sql("UPDATE alembic_version SET version_num = '9999'")
    assert "newer Swarmgate" in await refusal(installed)
    assert "newer Swarmgate" in audit.error("verify")
    assert sql("SELECT count(*) FROM audit_records") == [(10,)]


@pytest.mark.parametrize("kept", [0, 4096])
async def test_a_damaged_database_is_named_and_left_alone(chains, installed, audit, tmp_path, kept):
    file = tmp_path / ".swarmgate/records.db"
    file.write_bytes(damaged := file.read_bytes()[:kept].ljust(file.stat().st_size, b"x"))
    assert f"{file} is damaged" in await refusal(installed)
    assert f"{file} is damaged" in audit.error("verify")
    assert file.read_bytes() == damaged


async def test_the_files_are_private_in_a_folder_that_is_not(installed, tmp_path):
    (folder := tmp_path / ".swarmgate").mkdir(0o755)
    for _ in range(2):
        async with installed() as installation:
            await installation.ledger.append(AuditEntry("shop", "call", {}))
            modes = {path.name: path.stat().st_mode & 0o777 for path in folder.glob("records.db*")}
        assert modes == dict.fromkeys(["records.db", "records.db-wal", "records.db-shm"], 0o600)
        (folder / "records.db").chmod(0o644)  # as after a restore from a backup


async def test_a_snapshot_neither_sees_nor_holds_up_later_writes(installed, tmp_path):
    async with installed() as installation:
        with snapshot(tmp_path / ".swarmgate") as connection:
            await installation.ledger.append(AuditEntry("shop", "call", {}))
            assert connection.exec_driver_sql("SELECT count(*) FROM audit_records").scalar() == 0


async def test_a_body_left_by_a_cut_record_does_not_block_writing(installed, sql):
    for _ in range(2):
        async with installed() as installation:
            await installation.ledger.append(AuditEntry("shop", "call", {}, AuditBody(b"salt")))
        sql("DELETE FROM audit_records")
    assert sql("SELECT record_id FROM audit_bodies") == [(1,), (2,)]
