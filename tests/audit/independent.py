"""A verifier written from docs/audit.md alone. It imports nothing of Swarmgate."""

import json
from base64 import b64decode
from hashlib import sha256

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey


def _check(public, sig, text):
    Ed25519PublicKey.from_public_bytes(b64decode(public)).verify(b64decode(sig), text.encode())


def verified_payloads(export, master):
    keys, heads, payloads = {}, {}, []
    *lines, last = map(json.loads, export.splitlines())

    def opened(line, text):
        key, payload = keys[line["key"]], json.loads(b64decode(line["payload"]))
        _check(key["public"], line["sig"], text)
        assert key["not_before"] <= payload["time"] < key["not_after"]
        return payload

    for line in lines:
        if line["type"] == "key":
            _check(master, line["sig"], line["certificate"])
            certificate = json.loads(b64decode(line["certificate"]))
            keys[certificate["id"]] = certificate
            continue
        head = heads.get(line["chain"], {"seq": 0, "hash": "0" * 64})
        assert (line["type"], line["seq"], line["prev"]) == ("record", head["seq"] + 1, head["hash"])
        text = f"{line['payload']}.{line['prev']}.{line['seq']}"
        assert line["hash"] == sha256(text.encode()).hexdigest()
        payloads.append(payload := opened(line, text))
        assert (payload["chain"], payload["key"]) == (line["chain"], line["key"])
        heads[line["chain"]] = {"seq": line["seq"], "hash": line["hash"]}
    assert last["type"] == "checkpoint"
    assert opened(last, "checkpoint." + last["payload"])["heads"] == heads
    return payloads
