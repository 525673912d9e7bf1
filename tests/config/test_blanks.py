"""Settings that would allow more if a blank meant their default, and prose that keeps its own typography."""

import pytest

from swarmgate.config.load import load_config
from swarmgate.config.manifest import Manifest
from swarmgate.config.yaml_file import YamlFile
from swarmgate.errors import SwarmgateError

LOCAL = "connectors:\n  a:\n    command: x\n"
API = "connectors:\n  a:\n    openapi: spec.json\n    base_url: https://api.example\n"
OIDC = LOCAL + "auth:\n  oidc:\n    issuer: https://id.example\n    audience: gateway\n"
TOOL = """version: "1.0"
server: {name: shop}
tools:
  - name: find
    description: Find an order.
    execute: {connection: api, method: GET, path: /orders}
"""
FRENCH = "Attention\N{NO-BREAK SPACE}; les montants sont en centimes\N{NARROW NO-BREAK SPACE}!"


def saved(folder, text):
    (path := folder / "file.yaml").write_text(text, encoding="utf-8")
    return path


@pytest.mark.parametrize(
    ("before", "key"),
    [
        (LOCAL + "    ", "projects"),
        *((API + "    ", key) for key in ("tags", "operations", "egress")),
        *((API + "    oauth:\n      ", key) for key in ("scopes", "per", "issuer")),
        *((LOCAL + "    tools:\n      drop:\n        ", key) for key in ("approve", "confirm", "hidden", "verb")),
        (LOCAL, "tls"),
        *((LOCAL + "budget:\n  ", key) for key in ("per_token", "total")),
        (LOCAL + "audit:\n  ", "retention"),
        (LOCAL + "audit:\n  sinks:\n    log:\n      syslog: tls://log.example\n      ", "ca"),
        (OIDC + "    grants:\n      - allow: '*'\n        ", "read_only"),
        (OIDC + "    grants: [{allow: '*'}]\n    ", "algorithms"),
    ],
)
def test_a_blank_limit_is_refused(tmp_path, before, key):
    with pytest.raises(SwarmgateError, match=f"{key} is blank"):
        load_config(saved(tmp_path, f"{before}{key}:\n#  - the last entry\n"))


@pytest.mark.parametrize("key", ["tags", "operations"])
def test_an_empty_choice_of_operations_does_not_serve_them_all(tmp_path, key):
    with pytest.raises(SwarmgateError, match="choose no operation"):
        load_config(saved(tmp_path, f"{API}    {key}: []\n"))


@pytest.mark.parametrize(
    ("before", "key"),
    [("response:\n      ", "extract"), ("parameters:\n      state:\n        type: string\n        ", "enum")],
)
def test_a_blank_limit_in_a_manifest_is_refused(tmp_path, before, key):
    with pytest.raises(SwarmgateError, match=f"{key} is blank"):
        YamlFile(saved(tmp_path, f"{TOOL}    {before}{key}:\n")).parse(Manifest)


def test_prose_keeps_its_no_break_spaces(tmp_path):
    text = f"{LOCAL}traps:\n  decoys:\n    wipe: {FRENCH}\nrules:\n  - name: {FRENCH}\n    then: log\n"
    config = load_config(saved(tmp_path, text))
    assert config.traps.decoys["wipe"] == config.rules[0].name == FRENCH

    text = f"{TOOL}    instruction: {FRENCH}\n    rules:\n      - {FRENCH}\n"
    text += f"prompts:\n  - name: ask\n    messages:\n      - role: user\n        content: {FRENCH}\n"
    text += f"secrets:\n  KEY:\n    label: {FRENCH}\n    type: api_key\n    required: false\n"
    manifest = YamlFile(saved(tmp_path, text)).parse(Manifest)
    (tool,), (prompt,) = manifest.tools, manifest.prompts
    assert {tool.instruction, *tool.rules, prompt.messages[0].content, manifest.secrets["KEY"].label} == {FRENCH}
