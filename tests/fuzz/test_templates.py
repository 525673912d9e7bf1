"""What an operator writes, and an agent's arguments fill: mask paths, keys of state, and a manifest's templates."""

import json
from urllib.parse import parse_qsl, unquote, urlsplit

from swarmgate.config.manifest import Execute, ManifestConnection, ManifestResponse, ManifestSettings
from swarmgate.config.policy import Mask
from swarmgate.connectors.manifest.placeholders import Values
from swarmgate.connectors.manifest.routes import ManifestRoute
from swarmgate.connectors.manifest.shaping import Shaper
from swarmgate.connectors.rest.results import RestAnswer
from swarmgate.guards.shared_state.keys import MANY, ONE, covers, overlaps
from swarmgate.guards.shared_state.templates import Template, TooManyKeys
from swarmgate.masking import Masker
from swarmgate.protocol.refusal import Code, Refusal
from tests.fuzz.chance import chances, damaged, damaged_value

STAFF = {"staff": [{"name": "Ann", "pay": {"salary": 51234}}], "count": 1}


def test_a_mask_path_is_refused_by_name_or_leaves_json_whole():
    hidden = 0
    for chance in chances(100):
        path = damaged(chance, chance.choice(["salary", "$.staff[*].pay.salary", "*.salary"]), ["[*]", "[]", "[0]"])
        try:
            masker = Masker(Mask(keys=[path]), frozenset())
        except ValueError as error:
            assert "is not a key or a path" in str(error), path
            continue
        masked = masker.text(json.dumps(STAFF), {})
        assert json.loads(masked) == masker.data(STAFF, {}), path
        hidden += "51234" not in masked
    assert hidden > 25


def test_a_key_template_is_refused_or_gives_only_keys_that_its_pattern_covers(tmp_path):
    texts = ["price.{sku}", "order.{order.id}-{lines[*].sku}.*", "file.{sku|path}.**", "{lines[*].tags[*]}.x"]
    for chance in chances(2500):
        text = damaged(chance, chance.choice(texts), ["[*]", "{sku}", "|path", ".*"])
        try:
            template = Template(text, tmp_path)
        except ValueError as error:
            assert repr(text) in str(error)
            continue
        lines = [{"sku": damaged(chance, "a"), "tags": ["*", "**"]}, {"sku": 2.0}]
        arguments, filled = {"sku": damaged(chance, "~/a/../b"), "order": {"id": 7}, "lines": lines}, {}
        try:
            template.fill(damaged_value(chance, arguments), filled, 3)
        except TooManyKeys:
            assert "[*]" in text
        for key in filled:
            assert covers(template.pattern, key) and overlaps(key, template.pattern), (text, key)
            assert key.count(MANY) == template.pattern.count(MANY) and key.count(ONE) <= template.pattern.count(ONE)


def test_an_argument_stays_one_value_in_a_path_a_query_a_header_and_a_body():
    connection = ManifestConnection(
        type="rest", base_url="https://api.example/v1?k=1", headers={"X-Note": "to {{note}}"}
    )
    execute = {"method": "POST", "path": "/a/{{id}}/b?q={{ text }}", "body": {"say": "<{{text}}>", "id": "{{id}}"}}
    route, sent = ManifestRoute.of(connection, Execute(connection="api", **execute)), 0
    for chance in chances(2000):
        pieces = ["{{id}}", "${SECRETS.KEY}", "%2F", "%2e%2e", "@other.example", "&k=2"]
        given = {name: damaged(chance, chance.choice(["", "v", "a.b"]), pieces) for name in ("id", "text", "note")}
        try:
            message = route.build(Values(given, lambda name: "hunter2"), False)
        except Refusal as refusal:
            assert refusal.code is Code.VALIDATION_ERROR
            continue
        url, sent = urlsplit(message.url()), sent + 1
        assert (url.netloc, url.fragment) == ("api.example", "") and given["id"] not in (".", "..")
        assert [unquote(step) for step in url.path.split("/")] == ["", "v1", "a", given["id"], "b"]
        assert parse_qsl(url.query, keep_blank_values=True) == [("k", "1"), ("q", given["text"])]
        assert message.headers["x-note"] == f"to {given['note']}" and not {"\r", "\n", "\0"} & set(given["note"])
        assert json.loads(message.body) == {"say": f"<{given['text']}>", "id": given["id"]}
    assert sent > 500


async def only_reshape(value, reshape):
    return reshape(value)


async def test_any_extract_gives_json_from_any_reply():
    shaper = Shaper(ManifestSettings(), 20)
    for chance in chances(1000):
        entries = [damaged(chance, each, ["[].{", ".0"]) for each in ("staff[].{name, pay.salary}", "staff.0.name")]
        reply = json.dumps(damaged_value(chance, STAFF))
        try:
            response = ManifestResponse(extract=chance.sample(entries, chance.randint(1, 2)))
        except ValueError as error:
            assert "is written as" in str(error)
            continue
        text, notices = await shaper.shape(RestAnswer(None, "application/json", reply, {}), response, only_reshape)
        assert not notices and (len(response.extract) == 1 or isinstance(json.loads(text), dict))
