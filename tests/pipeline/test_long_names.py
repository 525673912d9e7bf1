"""A refusal may quote the names in a call's arguments. It is masked afterwards, so it must not cut one in half."""

import pytest

from tests.pipeline.upstream import tool
from tests.support.gateway import code_of, text_of

SECRET = "zq9" * 30
NESTED = {"additionalProperties": {"$ref": "#"}}


@pytest.mark.parametrize("schema", [NESTED, {"properties": {"a": {}}, "additionalProperties": False}])
async def test_no_part_of_a_secret_in_a_name_reaches_the_refusal(start, up, schema):
    up.tools.append(tool("strict", schema))
    running = await start({"up": up.config}, traps={"secrets": False})
    await running.perform("secrets/set", name="key", value=SECRET)
    wire = await running.wire()
    for padding in range(1, 900, 41):
        name = "x" * padding + f" {SECRET} "
        for arguments in ({name: 1}, {name: {name: {name: {name: {name: 1}}}}, f"{name}2": 1, f"{name}3": 1}):
            result = await wire.call("up__strict", arguments)
            assert code_of(result) == "VALIDATION_ERROR" and "zq9" not in text_of(result)
