import json

import msgspec

from swarmgate.protocol import large_json
from tests.fuzz.chance import chances, damaged_bytes, damaged_value

ROW = {"a long enough name": "é\\ and a long enough value", "numbers": [2**70, 1.5e-300], "nothing": None}
VALUE = {"result": {"rows": [ROW, ROW, [[[[[[ROW]]]]]]], "text": json.dumps(ROW)}}


def outcome(parse, data):
    try:
        return repr(parse(data))
    except (msgspec.DecodeError, UnicodeDecodeError):
        return "refused"


def test_parsing_in_pieces_agrees_with_parsing_at_once(monkeypatch):
    monkeypatch.setattr(large_json, "_PIECE", 16)
    outcomes = []
    for chance in chances(500):
        text = json.dumps(damaged_value(chance, VALUE), indent=chance.choice([None, 1]), ensure_ascii=False)
        data = damaged_bytes(chance, text.encode()) if chance.random() < 0.5 else text
        outcomes.append(outcome(large_json.parse, data))
        assert outcomes[-1] == outcome(msgspec.json.decode, data), data
    assert 0.1 < outcomes.count("refused") / len(outcomes) < 0.5
