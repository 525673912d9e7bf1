from base64 import b64encode

from swarmgate.config.policy import Mask
from swarmgate.masking import Masker

MASKER = Masker(Mask(keys=("type", "text", "data", "name", "max_tokens", "total")))
EMAIL, MARKER = "ada@example.com", "[REDACTED:email]"


def test_protocol_fields_and_media_stay_whatever_the_keys():
    image = {"type": "image", "mimeType": "image/png", "data": f"AA/AKIA{'A1' * 8}/A"}
    for method, body in {
        "tools/call": {"content": [image, {"type": "text", "text": "hi"}], "structuredContent": {"a": 1}},
        "notifications/progress": {"progressToken": "t", "progress": 1, "total": 4111111111111111},
        "sampling/createMessage": {"messages": [{"role": "user", "content": image}], "maxTokens": 5},
        "resources/list": {"uri": "a://b", "name": "b"},
        "resources/read": {"contents": [{"uri": "a://b", "blob": b64encode(b"\xff\x00" + EMAIL.encode()).decode()}]},
    }.items():
        assert MASKER.message(method, body, {}) is body


def test_unknown_fields_are_data():
    def result(value):
        return {"content": [{"type": "text", "text": "", "email": value}], "_meta": {"email": value}, "email": value}

    assert MASKER.message("tools/call", result("ada@localhost"), {}) == result(MARKER)


def test_completions_are_masked():
    masked = MASKER.message("completion/complete", {"completion": {"values": [EMAIL], "total": 1}}, {})
    assert masked == {"completion": {"values": [MARKER], "total": 1}}


def test_a_form_keeps_its_fields_and_loses_a_hidden_default():
    def form(**more):
        field = {"type": "string", "format": "email", **more}
        return {"requestedSchema": {"type": "object", "properties": {"email": field}, "required": ["email"]}}

    assert MASKER.message("elicitation/create", form(default="ada@localhost", title=EMAIL), {}) == form(title=MARKER)


def test_structured_content_that_differs_from_the_text_stays_its_own():
    result = {
        "content": [{"type": "text", "text": '{"email": "a@b", "a": 1}'}],
        "structuredContent": {"email": "a@b", "a": True},
    }
    assert MASKER.message("tools/call", result, {})["structuredContent"]["a"] is True


def wrapped(key, text):
    return {"content": [{"type": "text", "text": text}], "structuredContent": {key: text}}


def test_a_text_that_structured_content_only_wraps_is_masked_once():
    for key in ("result", "content"):
        tally = {}
        assert MASKER.message("tools/call", wrapped(key, f"to {EMAIL}"), tally) == wrapped(key, f"to {MARKER}")
        assert tally == {"email": 1}


def test_the_wrapping_key_still_follows_keys_and_keep():
    for rules, text, expected in (
        (Mask(keys=("result",)), "plain", "[REDACTED:custom]"),
        (Mask(keep=("result",)), EMAIL, EMAIL),
    ):
        masked = Masker(rules).message("tools/call", wrapped("result", text), {})
        assert masked["structuredContent"] == {"result": expected}
