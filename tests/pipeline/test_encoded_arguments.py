"""What the marker check, the traps and the record do with a file that an agent has encoded."""

import json
from base64 import b64decode, b64encode, encodebytes, urlsafe_b64encode
from contextlib import closing
from random import Random
from sqlite3 import connect
from urllib.parse import quote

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
