"""A verifier written from docs/audit-format.md alone. It imports nothing of Swarmgate."""

import json
from base64 import b64decode
from contextlib import suppress
from hashlib import sha256

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey


def _check(public, sig, text):
    Ed25519PublicKey.from_public_bytes(b64decode(public)).verify(b64decode(sig), text.encode())


def _era(masters, line):
    for era, master in enumerate(masters):
        with suppress(InvalidSignature):
            _check(master, line["sig"], line["certificate"])
            return era
    raise InvalidSignature


def verified_payloads(export, master):
    keys, heads, payloads = {}, {}, []
    *lines, last = map(json.loads, export.splitlines())

    def opened(line, text):
        key, payload = keys[line["key"]], json.loads(b64decode(line["payload"]))
        _check(key["public"], line["sig"], text)
        assert key["not_before"] <= payload["time"] < key["not_after"]
        return payload

    masters, ends = [master.strip()], []
    for line in (each for each in lines if each["type"] == "handover"):
        handover = json.loads(b64decode(line["payload"]))
        assert handover["old"] == masters[-1]
        _check(handover["old"], line["sig"], "handover." + line["payload"])
        _check(handover["new"], line["new_sig"], "handover." + line["payload"])
        masters.append(handover["new"])
        ends.append(handover["heads"])

    for line in lines:
        if line["type"] == "handover":
            continue
        if line["type"] == "key":
            certificate = json.loads(b64decode(line["certificate"]))
            keys[certificate["id"]] = certificate | {"era": _era(masters, line)}
            continue
        head = heads.get(line["chain"], {"seq": 0, "hash": "0" * 64})
        assert (line["type"], line["seq"], line["prev"]) == ("record", head["seq"] + 1, head["hash"])
        text = f"{line['payload']}.{line['prev']}.{line['seq']}"
        assert line["hash"] == sha256(text.encode()).hexdigest()
        payloads.append(payload := opened(line, text))
        assert (payload["chain"], payload["key"]) == (line["chain"], line["key"])
        heads[line["chain"]] = {"seq": line["seq"], "hash": line["hash"]}
        passed = [end.get(line["chain"], {"seq": 0}) for end in ends]
        assert keys[line["key"]]["era"] == sum(line["seq"] > end["seq"] for end in passed)
        assert all(end == heads[line["chain"]] for end in passed if end["seq"] == line["seq"])
    assert last["type"] == "checkpoint" and keys[last["key"]]["era"] == len(ends)
    assert opened(last, "checkpoint." + last["payload"])["heads"] == heads
    return payloads
