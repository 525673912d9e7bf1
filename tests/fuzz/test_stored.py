"""What the gateway wrote and reads back after damage: audit exports, the key file, and the data folder's files."""

import json
from base64 import b64encode
from itertools import pairwise
from pathlib import Path

from swarmgate.audit.lines import Handover, HandoverLine, RecordLine, handovers_in, is_archive, read_lines
from swarmgate.audit.signing import Authority, b64
from swarmgate.audit.succession import Succession, VerificationError, public_key
from swarmgate.audit.verify import verify_export
from swarmgate.auth.master_key import VARIABLE, MasterKey, key_file
from swarmgate.config.limits import Limits
from swarmgate.errors import SwarmgateError
from swarmgate.guards.halts.store import Halt
from swarmgate.guards.halts.unsaved import Stops, UnsavedStops
from swarmgate.guards.shared_state.store.interface import Author, Write
from swarmgate.guards.shared_state.store.journal import Journal
from swarmgate.onboarding.log_reader import LogReader
from swarmgate.onboarding.running import _NOTE, note_of
from swarmgate.protocol.jsonrpc import encode
from swarmgate.storage.folder import DataFolder, Owner, owner_of
from tests.fuzz.chance import chances, damaged, damaged_bytes, damaged_value
from tests.support.clock import SkippingClock

MASTERS = [Authority(bytes([number]) * 32) for number in range(4)]


def handover(old, new):
    payload = b64(encode(Handover(1.0, old.public_key, new.public_key, {}, {})))
    return HandoverLine(payload, old.sign_handover(payload), new.sign_handover(payload))


def test_handovers_in_any_order_give_only_the_true_line_of_master_keys():
    true = [handover(old, new) for old, new in pairwise(MASTERS[:3])]
    stranger, keys = MASTERS[3], [each.public_key for each in MASTERS[:3]]
    claimed = b64(encode(Handover(1.0, keys[2], stranger.public_key, {}, {})))
    forged, whole = HandoverLine(claimed, *[stranger.sign_handover(claimed)] * 2), 0
    for chance in chances(150):
        one = chance.choice(true)
        broken = HandoverLine(damaged(chance, one.payload, ["A"]), one.sig, damaged(chance, one.new_sig))
        succession = Succession(public_key(chance.choice(keys)))
        try:
            for line in chance.choices([*true, *true, forged, broken], k=3):
                succession.add(line)
            succession.finish()
        except VerificationError as error:
            assert "handover" in str(error)
            continue
        assert " ".join(succession.masters) in " ".join(keys)
        whole += succession.masters == keys
    assert whole > 10


def test_a_damaged_export_is_refused_or_holds_the_same_records(tmp_path):
    released, path = Path(__file__).parents[1] / "released/0.1.0", tmp_path / "export.jsonl"
    master = public_key(json.loads((released / "facts.json").read_bytes())["public_key"])
    good = (released / "export.jsonl").read_bytes().splitlines()

    def records(file):
        verify_export(read_lines(file), master, handovers=handovers_in(file))
        return {(each.chain, each.seq, each.payload) for _, each in read_lines(file) if isinstance(each, RecordLine)}

    expected, refused = records(released / "export.jsonl"), 0
    for chance in chances(60):
        lines, at = list(good), chance.choice([0, -1, chance.randrange(len(good))])
        odd = chance.choice([lines[at], encode(handover(*MASTERS[:2]))])
        lines[at] = chance.choice(
            [damaged_bytes(chance, odd, ["[" * 2000]), encode(damaged_value(chance, json.loads(odd)))]
        )
        path.write_bytes(chance.choice([b"\n", b"\r\n"]).join(lines))
        assert not is_archive(path)
        try:
            assert records(path) == expected
        except SwarmgateError as error:
            assert "export" in str(error) or "checkpoint" in str(error) or "handover" in str(error)
            refused += 1
    assert refused > 30


def test_a_key_file_gives_its_keys_however_it_was_saved_and_a_damaged_one_is_refused_by_name(monkeypatch):
    monkeypatch.delenv(VARIABLE)
    key_file().parent.mkdir(parents=True, exist_ok=True)
    key_file().touch(0o600)
    for chance in chances(200):
        keys = [chance.randbytes(32) for _ in range(chance.randint(1, 3))]
        end = chance.choice([b"\n", b"\r\n", b"\r", b" # the key = old\n", b" # old\r", b"\n\n"])
        good = chance.choice([b"", b"\xef\xbb\xbf"]) + end.join(map(b64encode, keys)) + chance.choice([b"", end])
        key_file().write_bytes(text := damaged_bytes(chance, good))
        try:
            found = [each.fingerprint for each in MasterKey.load().held]
        except SwarmgateError as error:
            assert text != good and str(key_file()) in str(error) and b64encode(keys[0]).decode()[:9] not in str(error)
            continue
        # Damage may turn one key into another, which the records then refuse. It must not cost a key that is whole.
        whole = [key for key in keys if any(b64encode(key) == line.strip() for line in text.splitlines())]
        assert set(found) >= {MasterKey(key).fingerprint for key in (keys if text == good else whole)}, text


def test_damage_to_the_holds_costs_only_the_lines_that_it_touches(tmp_path):
    clock, path = SkippingClock(), tmp_path / "holds"
    for chance in chances(150):
        keys = [[("file", damaged(chance, "a"))] for _ in range(3)]
        writes = [
            Write("ann", Author("ann", "put"), each, [], each, {}, call_id=str(at), doubt=60)
            for at, each in enumerate(keys)
        ]
        journal = Journal(tmp_path, bytes(32), clock, Limits())
        for write in writes:
            journal.put(write, clock.now() + 50)
        journal.close()
        lines = path.read_bytes().split()
        path.write_bytes(text := damaged_bytes(chance, path.read_bytes()))
        found = {each.call_id: each.exclusive for each, _ in Journal(tmp_path, bytes(32), clock, Limits()).recover()}
        assert {str(at) for at, line in enumerate(lines) if line in text.split()} <= set(found)
        assert all(list(held) == keys[int(at)] for at, held in found.items())
        path.unlink(missing_ok=True)


def test_a_folder_whose_notes_are_damaged_is_still_known_to_be_taken(tmp_path):
    folder, good = DataFolder(tmp_path), {"pid": 7, "url": "http://127.0.0.1:9"}
    note = {"pid": 7, "file": "", "version": "1", "code": "", "listen": "", "started": 1, "limits": {"a": 1}}
    for chance in chances(200):
        for name, value in ("owner", good), (_NOTE, note):
            forms = [damaged_bytes(chance, encode(value), ["[" * 2000]), encode(damaged_value(chance, value))]
            (tmp_path / name).write_bytes(chance.choice(forms))
        owner = owner_of(tmp_path)
        assert isinstance(owner.pid, int | None) and isinstance(owner.url, str | None)
        assert (found := note_of(tmp_path, Owner(7, None))) is None or found.pid == 7
    folder.release()


def test_a_damaged_log_still_gives_a_connectors_whole_entries(tmp_path):
    entries = [b'{"time": 1, "message": "%b: a"}', b"2026-01-01 00:00:00 INFO  Connector %b b"]
    for chance in chances(200):
        ours, other = (chance.choice(entries) % name for name in (b"db", b"db2"))
        odd = damaged_bytes(chance, chance.choice([ours, other]), ["[" * 2000])
        (tmp_path / "log").write_bytes(b"\n".join([odd, ours, b"  a traceback", other, b""]))
        reader = LogReader(tmp_path / "log", "db")
        assert reader.last(2) == [ours.decode(), "  a traceback"]
        reader.close()


def test_a_damaged_file_of_stops_is_refused_by_name_or_loses_none(tmp_path):
    good, refused = encode(Stops([Halt("all", "a leak", "ann", 1.0)], {"token": 2.0})), 0
    for chance in chances(300):
        (tmp_path / "stops.json").write_bytes(text := damaged_bytes(chance, good))
        try:
            stops = UnsavedStops(tmp_path).read()
        except SwarmgateError as error:
            assert text != good and "stops.json" in str(error)
            refused += 1
        else:
            assert stops.halts and stops.revoked, text
    assert refused > 100
