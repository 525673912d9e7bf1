"""The examples of docs/sdk.md, as one file."""

import re
import runpy
from pathlib import Path

from starlette.responses import Response

from swarmgate.sdk.testing import Client
from tests.support.servers import asgi_server

PAGE = (Path(__file__).parents[2] / "docs/sdk.md").read_text()


async def test_the_examples_run_and_give_what_the_page_shows(tmp_path, start, stack):
    (file := tmp_path / "billing.py").write_text("\n".join(re.findall(r"(?ms)^```python\n(.*?)^```", PAGE)))
    with Client(runpy.run_path(str(file))["connector"]) as client:
        assert f"```text\n{client.call('get_invoice', id='7').text}\n```" in PAGE

    async def bank(scope, receive, send):
        if scope["type"] == "http":
            await Response()(scope, receive, send)

    url = await stack.enter_async_context(asgi_server(bank))
    file.write_text(file.read_text().partition("from swarmgate.sdk.testing")[0])
    billing = {"python": file, "secrets": {"BANK_URL": url}, "egress": {"private": [url]}}
    wire = await (await start({"billing": billing})).wire()
    said = [(await wire.call(f"billing__{tool}", {"id": "7"}))["content"][0]["text"] for tool in ("pay", "refund")]
    assert said == ["Paid.", "This is a matter for finance: A refund"]
