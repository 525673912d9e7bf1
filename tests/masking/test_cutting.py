"""Text from outside is masked before it is shortened or split into lines."""

import json
import logging
import sys
from pathlib import Path

import pytest
from aiohttp import web
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from swarmgate.config.policy import Mask
from swarmgate.connectors.a2a.card import Card, Skill, tools_of
from swarmgate.connectors.output import MaskedLog, cut
from swarmgate.masking import Masker
from tests.support.clock import eventually
from tests.support.gateway import text_of
from tests.support.recording_api import recording_api

TALKER = {"command": sys.executable, "args": ["-I", "-S", str(Path(__file__).with_name("talker.py"))]}
CARD, SECRET = "4111 1111 1111 1111", "plum tree kiosk 7391"
PEM = (
    rsa.generate_private_key(65537, 2048)
    .private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    .decode()
)
KEY_LINES = PEM.splitlines()[1:-1]


def leaked(text):
    return [line for line in KEY_LINES if line in text]


@pytest.fixture
def speech(tmp_path, caplog):
    caplog.set_level(logging.INFO, "swarmgate")
    return lambda *pieces: (tmp_path / "speech.json").write_text(json.dumps(pieces))


@pytest.fixture
async def api(stack):
    return await stack.enter_async_context(recording_api())


@pytest.fixture
def rest(api, tmp_path):
    def save(description=""):
        paths = {"/it": {"get": {"operationId": "it", "description": description}}}
        (tmp_path / "spec.json").write_text(json.dumps({"openapi": "3.1.0", "paths": paths}))
        return {"openapi": "spec.json", "base_url": api.url}

    return save


@pytest.mark.parametrize("prefix", ["", "2026-01-05 ERROR "])
async def test_a_dying_childs_key_is_hidden_from_the_agent_and_the_log(start, speech, caplog, prefix):
    speech("cannot load\n", *(prefix + line for line in PEM.splitlines(keepends=True)), "giving up\n")
    running = await start({"up": TALKER})
    said = text_of(await (await running.wire()).call("up__say", {"die": True, "pause": 0.01}))
    assert "[REDACTED:private_key] | giving up" in said and "up: giving up" in caplog.text
    assert not leaked(said + caplog.text + "".join(running.backends["up"].connector.stderr))


@pytest.mark.parametrize("stream", ["stderr", "stdout"])
async def test_a_value_is_hidden_when_its_name_was_logged_earlier(start, speech, caplog, stream):
    wire = await (await start({"up": TALKER})).wire()
    speech('first\n{"password":\n')
    await wire.call("up__say", {stream: True})
    await eventually(lambda: ": first" in caplog.text)
    speech('"hush-one"}\nlast\n')
    await wire.call("up__say", {stream: True})
    await eventually(lambda: ": last" in caplog.text)
    assert "hush" not in caplog.text and caplog.text.count(": first") == 1


async def test_an_endless_log_is_shown_once_and_keeps_its_heading_in_bounded_memory():
    """The mask stands for a table's reader: it hides a row only while it can see the heading."""
    seen, shown = [], []

    def mask(text):
        seen.append(len(text))
        before, heading, rows = text.partition("heading\n")
        return before + heading + rows.replace("private", "hidden")

    log = MaskedLog(mask, shown.append)
    lines = [*(f"line {n}" for n in range(30_000)), "heading", *(f"{n},private" for n in range(60_000))]
    for number, line in enumerate(lines):
        log.add(line)
        if number % 997 == 0 and number % 30_000 < 10_000:
            log.flush()
    log.flush()
    assert shown == [line.replace("private", "hidden") for line in lines]
    assert max(seen) < 100_000 and sum(seen) < 6 * sum(map(len, lines))


async def test_a_key_is_hidden_wherever_a_full_batch_ends():
    masker = Masker(Mask())
    for filler in range(630, 660, 3):
        shown = []
        log = MaskedLog(lambda text: masker.text(text, {}), shown.append)
        for line in ["x" * 99] * filler + [f"12:00 {line}" for line in PEM.splitlines()] + ["done"]:
            log.add(line)
        assert log.last(2) == shown[-2:] == ["12:00 [REDACTED:private_key]", "done"]


def test_a_cut_leaves_no_half_of_a_marker():
    text = "ab [REDACTED:email] cd"
    assert {cut(text, most, "") for most in range(3, 20)} == {"ab ", "ab [REDACTED:email]"}


async def test_a_value_across_the_cut_of_an_api_error_is_hidden(start, api, rest):
    running = await start({"api": rest()})
    await running.perform("secrets/set", name="key", value=SECRET)
    wire = await running.wire()
    for value in (CARD, SECRET):
        api.replies.append(web.Response(status=500, text=f"{'x' * 3985} {value} {'y ' * 3000}"))
        _, words, *_ = (await wire.call("api__it"))["content"]
        assert words["text"].removesuffix(" [cut]").strip() == "x" * 3985


async def test_a_secret_across_the_cut_of_a_description_is_hidden(start, rest):
    key = "AKIA" + "A1" * 8
    wire = await (await start({"api": rest(f"{'x' * 985} {key} {'y' * 50}")})).wire()
    assert (await wire.tools())["api__it"]["description"].startswith(f"{'x' * 985}  [cut]")


def test_a_secret_across_the_cut_of_an_agents_card_is_hidden():
    card = Card(name="a", description=f"{'x' * 1990} {SECRET}", skills=[Skill(name="b", description=PEM)])
    card.hide_secrets(lambda text: Masker(Mask(), [SECRET]).credentials(text, {}))
    described = tools_of(card)[0]["description"]
    assert "plum" not in described and described.endswith("- b: [REDACTED:private_key]")


async def test_a_bundles_log_and_error_are_masked_whole(start, tmp_path, caplog):
    caplog.set_level(logging.INFO, "swarmgate")
    (tmp_path / "b.js").write_text(f"""
    swarmgate.connector({{tools: {{go: {{description: "Go", inputSchema: {{type: "object"}}, handler() {{
      for (const line of {json.dumps(PEM.splitlines())}) console.log(line);
      console.log({json.dumps(PEM)}.repeat(9) + "x".repeat(1030) + " {CARD}" + "y".repeat(99));
      throw new Error("x".repeat(16 * 1024 - 12) + " {CARD} " + "y".repeat(99));
    }}}}}}}});""")
    wire = await (await start({"b": {"bundle": "b.js"}})).wire()
    assert text_of(await wire.call("b__go")) == "x" * (16 * 1024 - 12) + "  [cut]"
    assert "b: [REDACTED:private_key]" in caplog.text and "b: (a line too long to show)" in caplog.text
    assert not leaked(caplog.text)
