"""Files as the real filesystem server returns them."""

import base64
import json
import re

from tests.support.outside import npm_server

SECRET = "a-made-up-vault-value"


async def test_no_encoding_or_copy_of_a_file_escapes_masking(start, tmp_path):
    gateway = await start({"files": npm_server("filesystem", tmp_path)})
    await gateway.perform("secrets/set", name="key", value=SECRET)
    wire = await gateway.wire()
    for encoding in ("utf-8", "cp1252", "utf-16"):
        path = tmp_path / f"{encoding}.csv"
        path.write_text(f"José,ada@example.com,{SECRET},{wire.token}\n", encoding)
        for tool in ("files__read_media_file", "files__read_text_file"):
            shown = json.dumps(await wire.call(tool, {"path": str(path)}))
            blobs = [base64.b64decode(blob).decode("latin-1") for blob in re.findall(r'"blob": "(.*?)"', shown)]
            assert len(blobs) == (2 if "media" in tool else 0)
            for text in (each.replace("\0", "").replace("\\u0000", "") for each in blobs or [shown]):
                assert "[REDACTED:email]" in text
                assert not any(value in text for value in ("ada@", SECRET, wire.token))
