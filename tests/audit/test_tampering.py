"""Each change is made to an export and to the database, and both must name the same record."""

import json
from base64 import b64decode, b64encode
from hashlib import sha256
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from swarmgate.audit.entry import AuditEntry
from swarmgate.audit.signing import Authority
from swarmgate.auth.master_key import MasterKey

pytestmark = pytest.mark.usefixtures("chains")
FILE = Path("audit.jsonl")


def exported(audit):
    return [json.loads(line) for line in audit("export", "-o", "-").splitlines()]


def save(lines):
    FILE.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return FILE


def at(lines, seq, chain="shop"):
    return next(line for line in lines if (line.get("chain"), line.get("seq")) == (chain, seq))


def rewrite(line, signer=None, rehash=True, **fields):
    line["payload"] = b64encode(json.dumps(json.loads(b64decode(line["payload"])) | fields).encode()).decode()
    text = f"{line['payload']}.{line['prev']}.{line['seq']}".encode()
    if rehash:
        line["hash"] = sha256(text).hexdigest()
    if signer:
        line["sig"] = signer.sign(text)


def certified(lines, seed=None, not_after=2e10):
    key = Authority(seed or MasterKey.load().derive("audit")).issue(0, not_after)
    lines.insert(0, {"type": "key", "certificate": key.certificate, "sig": key.sig})
    return key


def edited(lines):
    rewrite(at(lines, 3), rehash=False, n=0)


def edited_and_hashed(lines):
    rewrite(at(lines, 3), n=0)


def removed(lines):
    lines.remove(at(lines, 3))


def removed_and_renumbered(lines):
    removed(lines)
    at(lines, 4)["seq"], at(lines, 5)["seq"] = 3, 4


def reordered(lines):
    third, fourth = lines.index(at(lines, 3)), lines.index(at(lines, 4))
    lines[third], lines[fourth] = lines[fourth], lines[third]


def signed_with_an_own_key(lines):
    rewrite(at(lines, 3), Authority(b"x" * 32).issue(0, 2e10), n=0)


def signed_under_an_own_certificate(lines):
    key = certified(lines, b"x" * 32)
    at(lines, 3)["key"] = key.id
    rewrite(at(lines, 3), key, key=key.id)


def signed_with_an_expired_key(lines):
    key = certified(lines, not_after=1)
    at(lines, 3)["key"] = key.id
    rewrite(at(lines, 3), key, key=key.id)


def signed_with_another_key_than_it_names(lines):
    key = certified(lines)
    at(lines, 3)["key"] = key.id
    rewrite(at(lines, 3), key)


def spliced_from_another_history(lines):
    key = certified(lines)
    at(lines, 3).update(key=key.id, prev="1" * 64)
    rewrite(at(lines, 3), key, key=key.id)


def moved_between_chains(lines):
    for line in lines:
        if "chain" in line:
            line["chain"] = {"shop": "bank", "bank": "shop"}[line["chain"]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (edited, "Record 3 of the chain 'shop' does not match its hash"),
        (edited_and_hashed, "Record 3 of the chain 'shop' does not match its signature"),
        (removed, "Record 3 of the chain 'shop' is missing or out of order"),
        (removed_and_renumbered, "Record 3 of the chain 'shop' does not match its hash"),
        (reordered, "Record 3 of the chain 'shop' is missing or out of order"),
        (signed_with_an_own_key, "Record 3 of the chain 'shop' does not match its signature"),
        (signed_under_an_own_certificate, "Record 3 of the chain 'shop' is signed by .* did not certify"),
        (signed_with_an_expired_key, "Record 3 of the chain 'shop' is dated outside"),
        (signed_with_another_key_than_it_names, "Record 3 of the chain 'shop' .* but its payload names"),
        (spliced_from_another_history, "Record 3 of the chain 'shop' does not follow"),
        (moved_between_chains, "Record 1 of the chain 'bank' was moved there from the chain 'shop'"),
    ],
)
def test_the_first_bad_record_is_named(audit, sql, change, message):
    assert audit("verify") == "Verified 10 records. By chain: bank 5, shop 5.\n"
    change(lines := exported(audit))
    sql("DELETE FROM audit_records")
    sql("DELETE FROM audit_keys")
    rows = [{**line, "id": number} for number, line in enumerate(lines)]
    sql("INSERT INTO audit_keys VALUES (:id, :certificate, :sig)", [row for row in rows if row["type"] == "key"])
    records = [row | {"payload": b64decode(row["payload"]).decode()} for row in rows if row["type"] == "record"]
    sql("INSERT INTO audit_records VALUES (:id, :chain, :seq, :payload, :prev, :hash, :key, :sig)", records)
    for file in ([], [save(lines)]):
        with pytest.raises(Exception, match=message):
            audit("verify", *file)


def test_no_character_of_a_signed_value_can_change(audit):
    lines, key = exported(audit), audit("key")

    @given(st.data())
    @settings(max_examples=40, suppress_health_check=[HealthCheck.too_slow])
    def check(data):
        index = data.draw(st.integers(0, len(lines) - 1))
        field = data.draw(st.sampled_from(sorted(lines[index].keys() - {"seq", "type"})))
        value = lines[index][field]
        place = data.draw(st.integers(0, len(value) - 4))  # base64 ends in bits that mean nothing
        char = data.draw(st.sampled_from("aZ0=é").filter(lambda char: char != value[place]))
        changed = lines[index] | {field: value[:place] + char + value[place + 1 :]}
        assert "line " in audit.error("verify", save([*lines[:index], changed, *lines[index + 1 :]]), "--key", key)

    check()


@pytest.mark.parametrize("column", ["chain", "seq", "payload", "prev", "hash", "key", "sig"])
def test_a_value_of_another_type_is_a_bad_record(audit, sql, column):
    sql(f"UPDATE audit_records SET {column} = x'00ff' WHERE id = 5")
    assert audit.error("verify").startswith("Record ")


def test_a_cut_export_is_caught_by_its_own_checkpoint(audit):
    lines = exported(audit)
    assert "does not end with a checkpoint" in audit.error("verify", save(lines[:-3]))
    assert "does not end with a checkpoint" in audit.error("verify", save([]))
    cut = [line for line in lines if line is not at(lines, 5)]
    assert "'shop' is missing: it ends at record 4" in audit.error("verify", save(cut))
    without = [line for line in lines if line.get("chain") != "bank"]
    assert "The chain 'bank' is missing" in audit.error("verify", save(without))


async def test_an_export_cannot_end_with_an_older_checkpoint(audit, installed):
    older = exported(audit)[-2:]
    async with installed() as installation:
        await installation.ledger.append(AuditEntry("shop", "call", {}))
    assert "Record 6 of the chain 'shop' is not where" in audit.error("verify", save(exported(audit)[:-2] + older))


@pytest.mark.parametrize("command", ["checkpoint", "export"])
@pytest.mark.parametrize(
    ("after", "message"), [(3, "'shop' is missing: it ends at record 3"), (0, "The chain 'shop' is missing")]
)
def test_a_cut_database_is_caught_by_an_earlier_checkpoint(audit, sql, command, after, message):
    audit(command, "-o", "earlier")
    assert "Nothing is missing" in audit("verify", "--checkpoint", "earlier")
    sql(f"DELETE FROM audit_records WHERE chain = 'shop' AND seq > {after}")
    for file in ([], [save(exported(audit))]):
        assert "Verified" in audit("verify", *file)
        assert message in audit.error("verify", *file, "--checkpoint", "earlier")


async def test_a_cut_is_caught_after_the_chain_grew_back(audit, sql, installed):
    first = audit("checkpoint")
    sql("DELETE FROM audit_records WHERE chain = 'shop' AND seq = 5")
    async with installed() as installation:
        for _ in range(3):
            await installation.ledger.append(AuditEntry("shop", "call", {}))
    Path("both").write_text(first + audit("checkpoint"))
    assert "Record 5 of the chain 'shop' is not the one in" in audit.error("verify", "--checkpoint", "both")


def test_one_connectors_export_is_checked_against_its_part_of_a_checkpoint(audit, sql):
    audit("checkpoint", "-o", "whole")
    audit("export", "--connector", "bank", "-o", "bank")
    audit("export", "--connector", "shop", "-o", FILE)
    assert "only the chain shop" in audit("verify", FILE, "--checkpoint", "whole")
    assert "says nothing about 'shop'" in audit.error("verify", FILE, "--checkpoint", "bank")
    sql("DELETE FROM audit_records WHERE seq = 5")
    audit("export", "--connector", "shop", "-o", FILE)
    assert "'shop' is missing: it ends at record 4" in audit.error("verify", FILE, "--checkpoint", "whole")


def test_a_forged_checkpoint_or_certificate_is_refused(audit):
    lines = exported(audit)
    certified(lines, b"x" * 32)
    assert "line 1: A key's certificate is not signed" in audit.error("verify", save(lines))
    lines[-1]["payload"] = b64encode(b'{"time":1,"heads":{}}').decode()
    assert "The checkpoint does not match its signature" in audit.error("verify", "--checkpoint", save(lines))
