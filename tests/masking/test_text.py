import base64
import json
from itertools import permutations
from urllib.parse import quote

import pytest

from swarmgate.config.policy import Mask
from swarmgate.masking import Masker, find_marker

MASKER = Masker(Mask())
PEM = "-----BEGIN RSA PRIVATE KEY-----\nMIIEow+/AAAA\nBBBB==\n-----END RSA PRIVATE KEY-----"


def masked(text, masker=MASKER):
    """With markers shortened to <kind>."""
    tally = {}
    text = masker.text(text, tally)
    for kind in tally:
        text = text.replace(f"[REDACTED:{kind}]", f"<{kind}>")
    return text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Write to ada.o'neil+x@mail.example.co.uk.", "Write to <email>."),
        ("'zoë@exämple.de'", "'<email>'"),
        ("/u?to=ada%40example.com&x=1", "/u?to=<email>&x=1"),
        ("4111 1111 1111 1111 12/29, 378282246310005", "<credit_card> 12/29, <credit_card>"),
        ("1,4111111111111111,x", "1,<credit_card>,x"),
        ("BE68 5390 0754 7034 BIC X, DE89370400440532013000", "<iban> BIC X, <iban>"),
        ("078-05-1120 or +44 (0)20 7946 0958 or +14155550132.", "<ssn> or <phone> or <phone>."),
        ("postgres://app:p@ss@db.example.com/x", "postgres://app:<password>@db.example.com/x"),
        (f"AKIA{'A1' * 8} ghp_{'a' * 36}", "<api_key> <token>"),
        (f"private_key: {PEM}\nnext", "private_key: <private_key>\nnext"),
        (PEM[:42], "<private_key>"),
        ("-" + PEM.replace("\n", "\n-"), "-<private_key>"),
        (
            "\ufeffDB_PASSWORD=a b\r\nexport API_KEY='k'\r\nX=1",
            "\ufeffDB_PASSWORD=<password>\r\nexport API_KEY='<api_key>'\r\nX=1",
        ),
        ("Date of birth: May 3, 1990, Phone: 555 0132", "Date of birth: <date_of_birth>, Phone: <phone>"),
        ("- **Phone:** 555 0132", "- **Phone:** <phone>"),
        ("login user=ada password=abc ok", "login user=ada password=<password> ok"),
        ('password = "a\\"b" # c', 'password = "<password>" # c'),
        ("secret: |\n  one\n  two\nb: 1", "secret: |\n  <secret>\nb: 1"),
        ("{'ssn': 78051120, 'token': 'a1b2c3', 'n': 1}", "{'ssn': <ssn>, 'token': '<token>', 'n': 1}"),
        ('curl -H "Authorization: Bearer abc" x', 'curl -H "Authorization: <token>" x'),
        ('{ "customerEmail" :\t"ada@localhost", "n": 1.50e0 }', '{ "customerEmail" :\t"<email>", "n": 1.50e0 }'),
        (
            '{"ssn":78051120,"ssn":78051121,"x":NaN,"y":"\\ud800"}',
            '{"ssn":"<ssn>","ssn":"<ssn>","x":NaN,"y":"\\ud800"}',
        ),
        ('{"phones":[{"a":"]","b":"555 0132"}],"n":1}', '{"phones":[{"a":"]","b":"<phone>"}],"n":1}'),
        ('{"p\\u0061ssword":"x","a":"ada\\u0040example.com"}', '{"p\\u0061ssword":"<password>","a":"<email>"}'),
        ('A 5" disk:\n```json\n{"token": "a1b2c3"}\n```', 'A 5" disk:\n```json\n{"token": "<token>"}\n```'),
        ('{"a":"{\\"password\\":\\"cut sho', '{"a":"{\\"password\\":\\"<password>'),
        ('{"a@example.com":1,"b@example.com":2}', '{"<email>":1,"<email> #2":2}'),
        ('{"\\n": 4111111111111111}', '{"\\n": "<credit_card>"}'),
        ('{"n": 4111111111111111}', '{"n": "<credit_card>"}'),
    ],
)
def test_what_is_hidden(text, expected):
    assert masked(text) == expected
    once = MASKER.text(text, {})
    assert MASKER.text(once, {}) is once


@pytest.mark.parametrize(
    "text",
    [
        "order 123456789 and 4155550132 at 1735140193000, or 1735140193000000000",
        "2026-12-25T17:23:13.123456+01:00 and 2026-12-25 17:23:13 +0100",
        "41111111-1111-1111-8111-078051120000 550e8400-e29b-41d4-a716-446655440000",
        "v1.2.3+20260101120000 pkg@1.2.3 @scope/pkg@2.0.0-beta.rc icon@2x.png 10.0.0.1",
        "git@github.com:org/repo.git ssh://git@example.com/x https://example.com:8080/a@b",
        '{"next_page_token":"a","nextToken":"b","max_tokens":5,"email_verified":"yes","token_count":3}',
        '{"password":null,"email":"","secret":false,"phones":[],"has_password":1,"microphone":"on"}',
        '{"id":4111111111111111,"x":0.4111111111111111,"n":4111111111111112,"lat":"+37.7749295"}',
        "Could not send email: timed out. Next page token: abc. Unexpected token: x",
        "if token == other: PASSWORD=${DB_PASSWORD}",
        "arn:aws:secretsmanager:eu-west-1:1:secret:name task-0123456789abcdefghijklmn",
        'C:\\users\\new "C:\\Users\\x" \ud800',
    ],
)
def test_false_alarms(text):
    tally = {}
    assert MASKER.text(text, tally) is text
    assert not tally


def test_keys_paths_and_keep():
    masker = Masker(Mask(keys=("items[*].salary", "*.Größe", "badge"), keep=("support_email", "shop.phone")))
    shown = {"salary": 1, "supportEmail": "help@example.com", "shop": {"phone": "+14155550132"}}
    hidden = {"items": [{"a": {}, "salary": 2}], "größe": 3, "staffBadge": False, "phone": "555 0132"}
    custom = "[REDACTED:custom]"
    assert masker.data(shown | hidden, {}) == shown | {
        "items": [{"a": {}, "salary": custom}],
        "größe": custom,
        "staffBadge": custom,
        "phone": "[REDACTED:phone]",
    }
    assert masker.data({"support_email: x, to: y": 4111111111111111}, {}).popitem()[1] == "[REDACTED:credit_card]"
    assert masked("support_email: a@example.com\nb@example.com", masker) == "support_email: a@example.com\n<email>"


@pytest.mark.parametrize("name", ["salaries", "baseSalaries", "bonuses", "ratings"])
def test_the_operators_keys_are_also_known_in_the_plural(name):
    masker = Masker(Mask(keys=("salary", "bonus", "staff.rating")))
    assert masker.data({"staff": {name: [1, 2]}}, {}) == {"staff": {name: "[REDACTED:custom]"}}


@pytest.mark.parametrize("path", ["", "*", "a..b", "items[0].x", "a[", "a.**.b", "sal*"])
def test_a_bad_path_is_named(path):
    with pytest.raises(ValueError, match="in `keys` is not a key or a path"):
        Masker(Mask(keys=(path,)))


@pytest.mark.parametrize("mode", ["all", "secrets", "off"])
def test_vault_secrets_are_hidden_in_every_form(mode):
    secret = 'p"w/ö rd&1'
    masker = Masker(Mask(mode=mode, keep=("a",)), [secret, "first line\nsecond line", "246810"], ["secret"])
    for form in (secret, json.dumps(secret)[1:-1], quote(secret, ""), "second line"):
        assert masked(f"({form})", masker) == "(<secret>)"
    for user in ("a:", "ab:", "abc:"):
        assert masked(base64.b64encode((user + secret).encode()).decode(), masker).endswith("<secret>")
    assert masker.data({"a": secret, "n": 12468101}, {}) == dict.fromkeys("an", "[REDACTED:secret]")


def test_a_secret_that_looks_like_json_leaves_the_data_whole():
    masker = Masker(Mask(mode="off"), ['"quoted one"', '{"k":"v1"}', "nice-one"])
    hidden = "[REDACTED:secret]"
    assert masker.data(["quoted one", {"k": "v1"}, "\nice-one"], {}) == [hidden] * 3


@pytest.mark.parametrize("count", [1, 50])  # A long list takes the shortcut for records.
@pytest.mark.parametrize("write", [json.dumps, repr])
@pytest.mark.parametrize("order", list(permutations(["key", "flags", "value"])))
@pytest.mark.parametrize("value", ["it's {open", {"value": [1]}, "long " * 300])
def test_the_key_of_an_entry_names_its_value_and_is_no_credential(write, count, order, value):
    key = "a8Kd93jfLq20Zx7Pm4"
    entry = {name: {"key": key, "flags": 0, "value": value}[name] for name in order}
    entries = [entry] * count
    assert masked(write(entries)) == write(entries)
    assert masked(f"Here's one: {write(entry)}") == f"Here's one: {write(entry)}"
    assert Masker(Mask()).arguments(entry) == entry
    assert key not in masked(write({"api_keys": entries}))
    assert "ghp_" not in masked(write([entry | {"key": "ghp_" + key * 2}] * count))


@pytest.mark.parametrize("count", [1, 50])
@pytest.mark.parametrize("write", [json.dumps, repr])
def test_the_value_of_another_object_does_not_clear_a_key(write, count):
    key = "a8Kd93jfLq20Zx7Pm4"
    for records in (
        [{"key": key, "name": "hello"}],
        [{"value": 1}, {"key": key}, {"value": 1}],
        [{"value": {"key": key}}],
        [{"limit": {"value": 1}, "key": key}],
        [{"note": '"value": 1', "key": key}],
    ):
        assert key not in masked(write(records * count))


@pytest.mark.parametrize("count", [1, 50])
@pytest.mark.parametrize("write", [json.dumps, repr])
@pytest.mark.parametrize(
    "sign", [{"type": "api_key"}, {"object": "project.apiKey"}, {"acl": ["search"]}, {"secret": "a"}, {"lastUsedAt": 1}]
)
def test_a_key_beside_a_value_is_hidden_in_a_listing_of_credentials(write, count, sign):
    entry = {"key": (key := "a8Kd93jfLq20Zx7Pm4"), "value": None}
    assert key not in masked(write([entry | sign, sign | entry] * count))
    assert key in masked(write([entry | {"type": "string", "rules": sign}] * count))


def test_a_value_on_another_line_of_a_search_does_not_clear_a_key():
    found = 'auth.json:3:  "key": "a8Kd93jfLq20Zx7Pm4",\nlimits.json:9:  "value": 7\n'
    assert masked(found) == found.replace("a8Kd93jfLq20Zx7Pm4", "<secret>")


def test_deep_text_is_masked():
    assert masked("[" * 50_000 + '{"ssn":78051120}').endswith('{"ssn":"<ssn>"}')
    text = "ada@example.com"
    for _ in range(100):
        text = '"' + text.replace("\\", "\\u005c").replace('"', "\\u0022") + '"'
    assert "ada" not in masked(text)


def test_markers_are_found_whole():
    assert find_marker({"a": ["x [REDACTED:email:k3f9x2ab] y"]}) == "[REDACTED:email:k3f9x2ab]"
    assert find_marker({"[REDACTED:ssn]": "\ud800"}) == "[REDACTED:ssn]"
    assert find_marker({"a": "[REDACTED]"}) is None
