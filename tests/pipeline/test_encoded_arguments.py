"""What the marker check, the traps and the record do with a file that an agent has encoded."""

import gzip
import json
import shutil
import threading
from base64 import b64decode, b64encode, encodebytes, urlsafe_b64encode
from contextlib import closing
from random import Random
from sqlite3 import connect
from urllib.parse import quote

from swarmgate.masking import encoded
from swarmgate.masking.archives import MOST_UNPACKED, unpacked
from tests.support.clock import eventually
from tests.support.gateway import code_of, text_of

CANARY = "canary-7f3a9c41d2e8b605"


def encodings(text):
    raw = text.encode()
    yield from (b64encode(raw).decode(), urlsafe_b64encode(raw).decode().rstrip("="))
    yield encodebytes(raw).decode().replace("\n", "\r\n")
    yield from (f"data:text/plain;base64,{b64encode(raw).decode()}", f"data:,{quote(text)}")


async def test_a_write_is_refused_for_an_encoded_marker(start, up):
    wire = await (await start({"up": up.config})).wire()
    for lead in (0, 1, 2, 52):  # The last one puts a line break inside the marker.
        text = "x" * lead + "[REDACTED:email]"
        for file in (*encodings(text), *(b64encode(text.encode(each)).decode() for each in ("utf-16", "utf-16-be"))):
            refused = await wire.call("up__write", {"body": {"base64": file}})
            assert code_of(refused) == "MASKED_VALUE" and "[REDACTED:email]" in text_of(refused)
    assert not up.calls
    harmless = [*encodings("It starts with [REDACTED: and a kind."), b64encode(Random(1).randbytes(3000)).decode()]
    assert code_of(await wire.call("up__write", {"files": harmless})) is None
    assert code_of(await wire.call("up__read", {"file": next(encodings("See [REDACTED:email]."))})) is None


def archives(folder, content):
    """A file among others as a zip, a `.tar.gz`, a zip in a `.tar.gz`, and the second member of a gzip file."""
    for name in ("inner", "outer"):
        (folder / name).mkdir(exist_ok=True)
    (folder / "inner/a.bin").write_bytes(Random(1).randbytes(9000))
    (folder / "inner/users.csv").write_bytes(content)
    for name, kind, source in (("outer/a", "zip", "inner"), ("b", "gztar", "inner"), ("c", "gztar", "outer")):
        yield (folder / shutil.make_archive(folder / name, kind, folder / source)).read_bytes()
    yield gzip.compress(b"id,email") + gzip.compress(content)


def uploads(raw):
    yield from (b64encode(raw).decode(), urlsafe_b64encode(raw).decode().rstrip("="))
    yield f"data:application/octet-stream;base64,{quote(b64encode(raw))}"
    yield f"base64 -d > upload <<END\n{encodebytes(raw).decode()}END"


async def test_a_write_is_refused_for_a_marker_in_a_compressed_file(start, up, tmp_path):
    wire = await (await start({"up": up.config})).wire()
    rows = "7,nobody\n" * 50
    for encoding in ("utf-8", "utf-16"):
        for file in (
            each for raw in archives(tmp_path, f"{rows}8,[REDACTED:email]".encode(encoding)) for each in uploads(raw)
        ):
            refused = await wire.call("up__write", {"file": file})
            assert code_of(refused) == "MASKED_VALUE" and "[REDACTED:email]" in text_of(refused)
    for raw in (gzip.compress(bytes(MOST_UNPACKED + 1), 1), gzip.compress(b"") * 9000):
        refused = await wire.call("up__write", {"file": b64encode(raw).decode()})
        assert code_of(refused) == "MASKED_VALUE" and "more than 32MB" in text_of(refused)
    assert not up.calls
    clean = list(archives(tmp_path, rows.encode()))
    damaged = [each for raw in clean for each in (raw[:7], raw[:40], raw[:60] + raw[70:])]
    files = [b64encode(raw).decode() for raw in clean + damaged]
    assert code_of(await wire.call("up__write", {"files": files})) is None
    assert up.calls[0]["arguments"]["files"] == files


async def test_other_calls_are_answered_while_an_upload_is_unpacked(start, up, monkeypatch):
    began, may_end = threading.Event(), threading.Event()

    def slowly(files):
        began.set()
        assert may_end.wait(30)
        return unpacked(files)

    monkeypatch.setattr(encoded, "unpacked", slowly)
    wire = await (await start({"up": up.config})).wire()
    upload = wire.start("up__write", {"file": b64encode(gzip.compress(b"id,email")).decode()})
    await eventually(began.is_set)
    assert code_of(await wire.call("up__read", {"say": "a large result " * 20_000})) is None and not upload.done()
    may_end.set()
    assert code_of(await upload) is None


async def test_a_canary_springs_its_trap_across_a_line_break(start, up):
    running = await start({"up": up.config}, traps={"canaries": [CANARY]})
    for file in encodings("x" * 52 + CANARY):
        wire = await running.wire(token=await running.token())
        assert code_of(await wire.call("up__read", {"file": file.replace("A", "B")[:70] + "\n"})) is None
        assert code_of(await wire.call("up__read", {"file": file})) == "HALTED"


async def test_the_record_masks_what_a_file_encodes(start, up):
    running = await start({"up": up.config})
    wire, files = await running.wire(), list(encodings("name,phone,password\nRobin,202-555-0143,sunshine\n" * 2))
    for name, file in zip(("read", "write") * 3, files, strict=False):
        await wire.call(f"up__{name}", {"file": file, "commit": "7a75663c0de1"})
    assert [each["arguments"]["file"] for each in up.calls] == files
    with closing(connect(running.folder / ".swarmgate/records.db")) as database:
        stored = [json.loads(text) for (text,) in database.execute("SELECT arguments FROM audit_bodies") if text]
    assert len(stored) >= len(files) and {each["commit"] for each in stored} == {"7a75663c0de1"}
    for file in (each["file"] for each in stored):
        text = file if file.startswith("data:,") else b64decode(file.rpartition(",")[2]).decode()
        assert "Robin,[REDACTED:phone],[REDACTED:password]" in text and "sunshine" not in text
