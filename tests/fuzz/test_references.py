"""What the gateway gives an agent and later reads back: receipts, markers and qualified URIs."""

import json

from swarmgate.guards.shared_state.receipts import ARGUMENT, parse_receipts
from swarmgate.masking.markers import MARKER, find_marker
from swarmgate.masking.references import REFERENCE, as_declared, marked_strings, may_round_trip, with_values
from swarmgate.protocol import uris
from swarmgate.protocol.refusal import Refusal
from tests.fuzz.chance import chances, damaged, damaged_value

PHONE = "[REDACTED:phone:k3f7x2ab]"
SCHEMA = {
    "properties": {"people": {"items": {"$ref": "#/$defs/person"}}, "phone": {"type": ["integer", "null"]}},
    "$defs": {"person": {"anyOf": [{"properties": {"kind": {"const": "a"}, "phone": {"type": "string"}}}, True]}},
}


def test_receipts_are_found_however_a_model_lists_them():
    for chance in chances(500):
        issued = [f"r{chance.randbytes(5).hex()}" for _ in range(chance.randint(1, 3))]
        forms = [issued, json.dumps(issued), str(issued), ", ".join(issued).upper(), [f" {each}\n" for each in issued]]
        assert parse_receipts(chance.choice(forms)) == issued
        try:
            found = parse_receipts(given := damaged_value(chance, issued))
        except Refusal as refusal:
            assert ARGUMENT in refusal.message
        else:
            assert [each for each in found if each in issued] == list(dict.fromkeys(filter(issued.__contains__, given)))


def test_every_marker_is_found_and_goes_back_only_into_a_property_of_its_kind():
    restored = 0
    for chance in chances(1000):
        person = {"kind": "a", "phone": PHONE, "note": damaged(chance, PHONE), damaged(chance, PHONE): 1}
        arguments = damaged_value(chance, {"people": [person], "phone": PHONE, "other": {"phone": PHONE}})
        schema, before = chance.choice([SCHEMA, damaged_value(chance, SCHEMA)]), json.dumps(arguments)
        marked = list(marked_strings(arguments))
        assert bool(find_marker(arguments)) is any(MARKER.search(text) for _, text in marked), arguments
        values = {
            path: as_declared("4155550123", schema, arguments, path)
            for path, text in marked
            if REFERENCE.fullmatch(text) and may_round_trip("phone", schema, arguments, path)
        }
        assert all("phone" in path and "other" not in path for path in values), arguments
        sent = json.dumps(with_values(arguments, values))
        assert sent.replace('"4155550123"', "4155550123").replace("4155550123", f'"{PHONE}"') == before
        assert json.dumps(arguments) == before
        restored += len(values)
    assert restored > 500


def test_a_qualified_uri_gives_back_its_connector_and_its_uri():
    for chance in chances(2000):
        uri = damaged(chance, chance.choice(["file:///a", "ui://page/a", "swarmgate://b/c", "ui://swarmgate/b/c"]))
        if uri not in ("", "ui://"):
            assert uris.split(uris.qualified("shop", uri)) == ("shop", uri)
        connector, own = uris.split(uri)
        assert own == uri if connector is None else uris.split(uris.qualified(connector, own)) == (connector, own)
